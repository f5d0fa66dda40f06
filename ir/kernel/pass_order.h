// The passes on kernels, in order. A plan says which it has been through, and that settles what the
// verifier allows in it. passes/pipeline.c has the function for each.
#pragma once

#define KERNEL_PASSES(X)                        \
    X(FUSE, "fuse")                             \
    X(SPLIT_AXES, "split-axes")                 \
    X(ORDER_AXES, "order-axes")                 \
    X(FORGET_STEPS, "forget-steps")             \
    X(TILE_MEMBERS, "tile-members")             \
    X(SPLIT_FOR_POOLS, "split-for-pools")       \
    X(GROUP, "group")                           \
    X(DROP_UNREAD_STORES, "drop-unread-stores") \
    X(CHOOSE_LOCALS, "choose-locals")           \
    X(REPEAT_STEPS, "repeat-steps")             \
    X(SHARE_LAUNCHES, "share-launches")         \
    X(FOLD_SMALL_KERNELS, "fold-small-kernels") \
    X(JOIN_UPDATE, "join-update")               \
    X(FLATTEN_INDICES, "flatten-indices")       \
    X(MERGE_AXES, "merge-axes")                 \
    X(CHOOSE_NAMES, "choose-names")             \
    X(PLAN_WORKSPACE, "plan-workspace")         \
    X(PREVENT_OVERFLOW, "prevent-overflow")

#define AS_KERNEL_PASS(tag, name) PASS_##tag,
typedef enum { KERNEL_PASSES(AS_KERNEL_PASS) } KernelPass;
enum { KERNEL_PASS_COUNT = PASS_PREVENT_OVERFLOW + 1 };

extern const char *const kernel_pass_names[KERNEL_PASS_COUNT];
