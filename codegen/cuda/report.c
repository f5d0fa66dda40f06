// Describes a kernel's launches for `nnc plan`.
#include "codegen/cuda/assemble.h"
#include "codegen/cuda/routes.h"

static void add_launch(Arena *arena, LaunchReport *report, const char *schedule, double cycles)
{
    report->schedule = report->schedule ? arena_format(arena, "%s; in another launch, %s",
                                                       report->schedule, schedule)
                                        : schedule;
    report->modelled_microseconds += (LAUNCH_CYCLES + cycles) / CYCLES_PER_MICROSECOND;
}

static Floor branch_floor(const Gpu *gpu, const Kernel *kernel, const Branch *branch,
                          Scenario known)
{
    double launches = (double)(branch->products.count + branch->calls.count);
    double bytes = size_in_scenario(kernel_bytes(known.module->sizes, kernel), known);
    Floor floor =
        higher_floor((Floor){launches * LAUNCH_CYCLES, "launch"}, memory_floor(gpu, bytes));
    Floor products = {0};
    FOR_EACH (product, branch->products) {
        Floor own = product_floor(gpu, &product, known);
        products = (Floor){products.cycles + own.cycles, own.unit};
    }
    FOR_EACH (call, branch->calls)
        floor = higher_floor(floor, arithmetic_floor(gpu, &call.launch, known));
    return higher_floor(floor, products);
}

static const Branch *branch_at(const Route *route, Scenario known)
{
    const Branch *branch = route->branches.items;
    while (branch->condition && size_at(known.module, branch->condition, known.sizes) < 0)
        branch++;
    return branch;
}

LaunchReport report_route(Arena *arena, const Gpu *gpu, const Kernel *kernel, const Route *route,
                          const Route *first, Scenario known, StringList logs)
{
    if (first != route && branch_at(first, known)->slices)
        return (LaunchReport){.joins_previous = true};
    const Branch *branch = branch_at(route, known);
    kernel = branch->slices ? branch->calls.items[0].launch.kernel : kernel;
    Floor floor = branch_floor(gpu, kernel, branch, known);
    LaunchReport report = {.floor_microseconds = floor.cycles / CYCLES_PER_MICROSECOND,
                           .floor_unit = floor.unit,
                           .takes_all_steps = branch->slices > 0,
                           .further_launches =
                               (int64_t)(branch->products.count + branch->calls.count) - 1};
    FOR_EACH (product, branch->products)
        add_launch(arena, &report, product_text(arena, &product, known),
                   product_cycles(gpu, &product, known));
    FOR_EACH (call, branch->calls) {
        add_launch(arena, &report, launch_text(arena, &call.launch),
                   running_cycles(gpu, &call.launch, known));
        if (call_index == 0) {
            report.symbol = call.function->name;
            report.threads = call.launch.threads;
        }
        int64_t blocks = branch->slices ? (int64_t)size_in_scenario(call.launch.blocks, known)
                                        : size_at(known.module, call.launch.blocks, known.sizes);
        report.grid +=
            has_persistent_grid(&call.launch) ? nnc_minimum(blocks, gpu->processors) : blocks;
        if (call.launch.shared_bytes > report.shared_bytes)
            report.shared_bytes = call.launch.shared_bytes;
        FOR_EACH (log, logs)
            read_usage(arena, log, call.function->name, &report);
    }
    return report;
}
