// What the files that make a GPU an instance's device offer each other.
#pragma once

#include "runtime/core/instance.h"
#include "runtime/cuda/gpu.h"

// ---- The caller's capture (capture.c) ----

nnc_status nnc_enter_gpu(nnc_instance *instance);
nnc_status nnc_leave_gpu(nnc_instance *instance, nnc_status status);
// Refuses a request that a graph could not repeat, once its tensors are located.
nnc_status nnc_check_capture(nnc_instance *instance, const nnc_request *request);
// These put off releasing memory that a graph may use until nnc_forget_captures.
void nnc_release_on_gpu(nnc_instance *instance, char *memory);
nnc_status nnc_outgrow_on_gpu(nnc_instance *instance, nnc_buffer *buffer);
void nnc_forget_captures(nnc_instance *instance);

// ---- Calls on the caller's tensors (requests.c) ----

nnc_server nnc_locate_tensors, nnc_serve_on_gpu;
