// Reads and writes single elements of any type, at any alignment.
#pragma once

#include "runtime/core/half.h"
#include "runtime/descriptor.h"

#include <string.h>

#define NNC_READ_AS(type, data, index) \
    (*(type *)memcpy(&(type){0}, (const char *)(data) + (index) * sizeof(type), sizeof(type)))
#define NNC_WRITE_AS(type, data, index, value) \
    memcpy((char *)(data) + (index) * sizeof(type), &(type){(type)(value)}, sizeof(type))

static inline double nnc_read_element(nnc_element element, const void *data, size_t index)
{
    switch (element) {
    case NNC_BOOL:
    case NNC_U8:
        return NNC_READ_AS(uint8_t, data, index);
    case NNC_I8:
        return NNC_READ_AS(int8_t, data, index);
    case NNC_U16:
        return NNC_READ_AS(uint16_t, data, index);
    case NNC_I16:
        return NNC_READ_AS(int16_t, data, index);
    case NNC_BF16:
        return nnc_from_bf16(NNC_READ_AS(uint16_t, data, index));
    case NNC_F16:
        return nnc_from_f16(NNC_READ_AS(uint16_t, data, index));
    case NNC_I32:
        return NNC_READ_AS(int32_t, data, index);
    case NNC_I64:
        return (double)NNC_READ_AS(int64_t, data, index);
    case NNC_F32:
        return NNC_READ_AS(float, data, index);
    case NNC_F64:
        break;
    }
    return NNC_READ_AS(double, data, index);
}

// For the types that variables have. The value must fit.
static inline void nnc_write_element(nnc_element element, void *data, size_t index, double value)
{
    switch (element) {
    case NNC_BOOL:
        NNC_WRITE_AS(uint8_t, data, index, value != 0);
        break;
    case NNC_I32:
        NNC_WRITE_AS(int32_t, data, index, value);
        break;
    case NNC_I64:
        NNC_WRITE_AS(int64_t, data, index, value);
        break;
    case NNC_F32:
        NNC_WRITE_AS(float, data, index, value);
        break;
    default:
        NNC_WRITE_AS(double, data, index, value);
        break;
    }
}

static inline size_t nnc_element_count(const nnc_variable *variable)
{
    return variable->bytes / nnc_element_bytes(variable->element);
}
