// The passes on the tensor IR, in the order that pipeline.c runs them. Each has a file of its own.
#pragma once

#include "ir/kernel/target.h"

void recognize_attention(Module *module);
void choose_samples(Module *module);
void scale_loss(Module *module);
void differentiate(Module *module);
void add_update(Module *module);
void add_search(Module *module);
void simplify(Module *module);
void share_common_values(Module *module);
void remove_dead_code(Module *module);
void fold_norms(Module *module);
void split_moments(Module *module);
void join_step(Module *module);
void split_phases(Module *module);
void derive_stream(Module *module, int64_t attention_capacity, StoredAs caches);
void add_stream_step(Module *module);
void add_member_axis(Module *module);
void trim_values(Module *module);
void convert_halves(Module *module);

void expand_attention(Module *module, const Target *target);
void split_attention(Module *module, const Target *target);
void pack_products(Module *module, const Target *target);
void recognize_normal_cdf(Module *module, const Target *target);
void use_winograd(Module *module, const Target *target);
void widen_filters(Module *module, const Target *target);
void pad_inputs(Module *module, const Target *target);
void choose_layouts(Module *module, const Target *target);
void assign_storage(Module *module, const Target *target);
void hoist_weight_work(Module *module);
void pack_weights_on_loading(Module *module, const Target *target);

// Once the arenas are planned.
void put_unread_weights_last(const Program *program);
