// The safetensors reader, and how its tensors become a model's weights.
#include "runtime/core/error.h"
#include "runtime/weights/metadata.h"
#include "runtime/weights/weights.h"
#include "support/arena.h"
#include "tests/unit/suite.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    char bytes[1024];
    size_t size;
    nnc_safetensors file;
} Sample;

static nnc_status open_first(Sample *sample, size_t size)
{
    char path[32];
    int descriptor = memfd_create("w", 0);
    ck_assert(write(descriptor, sample->bytes, size) == (ssize_t)size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    nnc_status status = nnc_safetensors_open(&sample->file, path);
    sample->file.path = "w";
    close(descriptor);
    return status;
}

static nnc_status convert(const nnc_stored_tensor *stored, nnc_element element, void *to)
{
    return nnc_convert_weights(stored, 0, stored->count, element, to);
}

// Single quotes in the header stand for double ones.
static nnc_status parse(Sample *sample, const char *header, const void *data, size_t size)
{
    uint64_t length = strlen(header);
    memcpy(sample->bytes, &length, sizeof length);
    for (size_t i = 0; i < length; i++)
        sample->bytes[sizeof length + i] = header[i] == '\'' ? '"' : header[i];
    memcpy(sample->bytes + sizeof length + length, data, size);
    sample->size = sizeof length + length + size;
    return open_first(sample, sample->size);
}

static void assert_message_has(const char *text)
{
    ck_assert_msg(strstr(nnc_message(), text), "no \"%s\" in \"%s\"", text, nnc_message());
}

static const char good_header[] =
    "{'b':{'dtype':'F16','shape':[2,2],'data_offsets':[0,8],'extra':{'a':[1,{}]}},"
    "'__metadata__':{'k\\u00e9':'a\\n\\ud83d\\ude00\\\\'},"
    "'a':{'shape':[],'dtype':'I16','data_offsets':[8,10]}}  ";
static const uint16_t good_data[] = {0x3c00, 0xc100, 0x0001, 0x7c00, 0xfffe};

START_TEST(tensors_and_escaped_text_are_read)
{
    Sample sample;
    ck_assert_int_eq(parse(&sample, good_header, good_data, sizeof good_data), NNC_OK);
    const nnc_safetensors *file = &sample.file;
    ck_assert_str_eq(nnc_safetensors_text(file, "ké"), "a\n😀\\");
    ck_assert_ptr_null(nnc_safetensors_find(file, "c"));

    float halves[4];
    ck_assert(!convert(nnc_safetensors_find(file, "b"), NNC_F32, halves));
    ck_assert(halves[0] == 1 && halves[1] == -2.5 && halves[2] == 0x1p-24 && isinf(halves[3]));
    double whole;
    ck_assert(!convert(nnc_safetensors_find(file, "a"), NNC_F64, &whole));
    ck_assert(whole == -2);

    int32_t integers[4];
    ck_assert(convert(nnc_safetensors_find(file, "b"), NNC_I32, integers));
    assert_message_has("b holds -2.5, which does not fit in I32");
    nnc_safetensors_close(&sample.file);
}
END_TEST

static const struct {
    const char *header, *message;
} bad_files[] = {
    {"[1]", "does not start with a header"},
    {"{'a':", "not valid JSON"},
    {"{}{}", "not valid JSON"},
    {"{'a':{},}", "not valid JSON"},
    {"{'a' {}}", "not valid JSON"},
    {"{'a':[1 2]}", "not valid JSON"},
    {"{'a\\", "not valid JSON"},
    {"{'a\\u12':{}}", "invalid name"},
    {"{'a\\q':{}}", "invalid name"},
    {"{'a':{'dtype':'F32','shape':[1.5],'data_offsets':[0,4]}}", "a lacks a valid"},
    {"{'a':{'dtype':'F32','shape':[1],'data_offsets':[0,4,8]}}", "a lacks a valid"},
    {"{'a':3}", "a lacks a valid"},
    {"{'a':{'dtype':'F32','shape':[-1],'data_offsets':[0,4]}}", "a lacks a valid"},
    {"{'a':{'dtype':'F32','shape':[1],'data_offsets':[4,0]}}", "a lacks a valid"},
    {"{'a':{'dtype':'F32','shape':[9999999999,9999999999],'data_offsets':[0,4]}}", "a lacks"},
    {"{'a':{'dtype':'F32','shape':[3],'data_offsets':[0,12]}}",
     "truncated: a ends at byte 12 of 8"},
    {"{'a':{'dtype':'F32','shape':[3],'data_offsets':[0,8]}}", "a has 8 bytes for 3 elements"},
    {"{'a':{'dtype':'F8_E4M3','shape':[1],'data_offsets':[0,1]}}", "holds a as F8_E4M3"},
    {"{'a':{'dtype':'F64','shape':[1],'data_offsets':[0,8]}}", "1e+300, which does not fit"},
    {"{'a\\u0000':{}}", "invalid name"},
    {"{'__metadata__':{'k':1}}", "other than strings"},
    {"{'a':{'dtype':'U8','shape':[],'data_offsets':[0,1]},"
     "'a':{'dtype':'U8','shape':[],'data_offsets':[1,2]}}",
     "holds a twice"},
};

START_TEST(bad_files_are_explained)
{
    Sample sample;
    float values[4];
    nnc_status status = parse(&sample, bad_files[_i].header, &(double){1e300}, sizeof(double));
    if (status == NNC_OK)
        status = convert(sample.file.tensors, NNC_F32, values);
    ck_assert_int_eq(status, NNC_ERROR_FILE);
    assert_message_has(bad_files[_i].message);
    nnc_safetensors_close(&sample.file);
}
END_TEST

START_TEST(no_damage_leads_outside_the_file)
{
    Sample sample;
    ck_assert_int_eq(parse(&sample, good_header, good_data, sizeof good_data), NNC_OK);
    nnc_safetensors_close(&sample.file);
    for (size_t place = 0; place < sample.size; place++) {
        ck_assert(open_first(&sample, place) == NNC_ERROR_FILE);
        nnc_safetensors_close(&sample.file);
        char kept = sample.bytes[place];
        for (const char *damage = "{}[]\",:\\u9 "; *damage; damage++) {
            sample.bytes[place] = *damage;
            bool parsed = !open_first(&sample, sample.size);
            for (size_t i = 0; parsed && i < sample.file.tensor_count; i++)
                ck_assert(sample.file.tensors[i].offset + sample.file.tensors[i].bytes <=
                          sample.size);
            nnc_safetensors_close(&sample.file);
        }
        sample.bytes[place] = kept;
    }
}
END_TEST

START_TEST(a_file_that_changes_after_it_is_opened_is_refused)
{
    Sample sample;
    ck_assert_int_eq(parse(&sample, good_header, good_data, sizeof good_data), NNC_OK);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", sample.file.shards->descriptor);
    ck_assert(truncate(path, (off_t)sample.size - 1) == 0);
    float values[4];
    for (size_t i = 0; i < sample.file.tensor_count; i++) {
        ck_assert(convert(&sample.file.tensors[i], NNC_F32, values) == NNC_ERROR_FILE);
        assert_message_has("it changed while it was being read");
    }
    nnc_safetensors_close(&sample.file);
}
END_TEST

#define EMPTY "{'dtype':'F32','shape':[0,3],'data_offsets':[0,0]}"

START_TEST(every_mismatch_is_listed_together)
{
    Sample sample;
    ck_assert(!parse(&sample,
                     "{'turned':" EMPTY ",'stray':" EMPTY ",'norm.num_batches_tracked':" EMPTY
                     ",'training.step':" EMPTY "}",
                     "", 0));
    const nnc_variable variables[] = {
        {.name = "turned", .rank = 2, .extents = (const int64_t[]){3, 0}},
        {.name = "first"},
        {.name = "second"},
        {.name = "x.mean"},
    };
    nnc_wanted wanted[COUNT_OF(variables)];
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        wanted[i] = (nnc_wanted){.variable = &variables[i], .optional = i == 3};
    ck_assert(nnc_match_weights(&sample.file, "net", NULL, wanted, COUNT_OF(wanted)) ==
              NNC_ERROR_FILE);
    ck_assert_str_eq(nnc_message(),
                     "the weights in 'w' do not match the model net\n"
                     "  missing: first, second\n"
                     "  unexpected: stray, training.step\n"
                     "  wrong shape: turned ([0, 3] in the file, [3, 0] in the model)");
    nnc_safetensors_close(&sample.file);
}
END_TEST

START_TEST(a_later_format_is_refused)
{
    Sample sample;
    ck_assert(!parse(&sample, "{'__metadata__':{'nnc.format_version':'2'}}", "", 0));
    ck_assert(nnc_match_weights(&sample.file, "net", NULL, NULL, 0) == NNC_ERROR_FILE);
    assert_message_has("format version 2, but this nnc reads version 1");
    nnc_safetensors_close(&sample.file);
}
END_TEST

START_TEST(metadata_must_be_utf8)
{
    ck_assert(nnc_metadata_check("classes", "café 😀") == NNC_OK);
    const char *const bad[] = {"caf\xe9", "\x80", "\xc0\xaf", "\xed\xa0\x80", "\xf0\x9f\x98"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        ck_assert(nnc_metadata_check("classes", bad[i]) == NNC_ERROR_ARGUMENT);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, tensors_and_escaped_text_are_read);
    tcase_add_loop_test(tests, bad_files_are_explained, 0, COUNT_OF(bad_files));
    tcase_add_test(tests, no_damage_leads_outside_the_file);
    tcase_add_test(tests, a_file_that_changes_after_it_is_opened_is_refused);
    tcase_add_test(tests, every_mismatch_is_listed_together);
    tcase_add_test(tests, a_later_format_is_refused);
    tcase_add_test(tests, metadata_must_be_utf8);
}
