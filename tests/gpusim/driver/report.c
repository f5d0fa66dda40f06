// The JSON report of what a process launched, and of what it never released.
#include "support/file.h"
#include "tests/gpusim/driver/driver.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void write_string(Writer *writer, const char *text)
{
    writer_append(writer, "\"");
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        bool plain = *byte >= ' ' && *byte <= '~' && *byte != '"' && *byte != '\\';
        writer_print(writer, plain ? "%c" : "\\u%04x", *byte);
    }
    writer_append(writer, "\"");
}

void report_fault(const char *message)
{
    writer_append(&driver.faults, driver.faults.length ? ", " : "");
    write_string(&driver.faults, message);
}

static void write_traffic(Writer *writer, const char *name, Traffic traffic)
{
    writer_print(writer,
                 "\"%s\": {\"sectors\": %" PRIu64 ", \"bytes\": %" PRIu64
                 ", \"unique_bytes\": %" PRIu64 "}, ",
                 name, traffic.sectors, traffic.bytes, traffic.unique_bytes);
}

static void write_counters(Writer *writer, const Counters *counters)
{
#define AS_NAME(tag, name) [CATEGORY_##tag] = (name),
    static const char *const names[CATEGORY_COUNT] = {CATEGORIES(AS_NAME)};
    write_traffic(writer, "global_loads", counters->loads);
    write_traffic(writer, "global_stores", counters->stores);
    writer_print(writer, "\"shared_transactions\": %" PRIu64 ", \"bank_conflicts\": %" PRIu64 ", ",
                 counters->shared_transactions, counters->bank_conflicts);
    writer_print(writer, "\"tensor_multiply_adds\": %" PRIu64 ", ", counters->tensor_multiply_adds);
    writer_print(writer, "\"tma_loaded_bytes\": %" PRIu64 ", \"tma_stored_bytes\": %" PRIu64 ", ",
                 counters->tma_loaded_bytes, counters->tma_stored_bytes);
    writer_append(writer, "\"instructions\": {");
    for (int category = CATEGORY_UNCOUNTED + 1; category < CATEGORY_COUNT; category++)
        writer_print(writer, "\"%s\": %" PRIu64 "%s", names[category],
                     counters->instructions[category], category + 1 < CATEGORY_COUNT ? ", " : "}");
}

void report_launch(const Work *work, const Counters *counters)
{
    if (!driver.settings.report_path)
        return;
    Writer *writer = &driver.launches;
    const Launch *launch = &work->launch;
    writer_append(writer, writer->length ? ",\n    {\"name\": " : "\n    {\"name\": ");
    write_string(writer, launch->kernel->name);
    writer_print(writer, ", \"grid\": [%u, %u, %u], \"block\": [%u, %u, %u], ", launch->grid[0],
                 launch->grid[1], launch->grid[2], launch->block[0], launch->block[1],
                 launch->block[2]);
    writer_print(writer, "\"shared_bytes\": %u, \"from_graph\": %s, ",
                 launch->kernel->static_shared_bytes + launch->dynamic_shared_bytes,
                 work->from_graph ? "true" : "false");
    writer_print(writer, "\"registers\": %u, \"overlaps\": %s, ", work->function->registers,
                 work->overlaps ? "true" : "false");
    writer_print(writer, "\"cooperative\": %s, ", launch->cooperative ? "true" : "false");
    write_counters(writer, counters);
    writer_append(writer, "}");
}

void report_product(const Product *product, bool from_graph)
{
    if (driver.settings.report_path)
        writer_print(&driver.products,
                     "%s{\"m\": %" PRId64 ", \"n\": %" PRId64 ", \"k\": %" PRId64
                     ", \"count\": %" PRId64 ", \"arithmetic\": \"%s\", \"from_graph\": %s}",
                     driver.products.length ? ", " : "", product->m, product->n, product->k,
                     product->count, product->arithmetic, from_graph ? "true" : "false");
}

static void write_leaks(Writer *writer)
{
    int retains = 0;
    for (int device = 0; device < MAX_DEVICES; device++)
        retains += driver.contexts[device].retains;
    const long *unreleased = driver.unreleased;
    writer_line(writer,
                "  \"leaked\": {\"allocations\": %ld, \"bytes\": %ld, \"modules\": %ld, "
                "\"streams\": %ld, \"events\": %ld, \"graphs\": %ld, \"retains\": %d, "
                "\"cublas_handles\": %ld}",
                driver.unfreed_allocations, driver.unfreed_bytes, unreleased[HANDLE_MODULE],
                unreleased[HANDLE_STREAM], unreleased[HANDLE_EVENT],
                unreleased[HANDLE_GRAPH] + unreleased[HANDLE_EXECUTABLE], retains,
                unreleased[HANDLE_BLAS]);
}

static void write_report(const char *path)
{
    Writer writer = {.arena = arena_create()};
    writer_line(&writer, "{\n  \"launches\": [%s\n  ],", writer_text(&driver.launches));
    writer_line(&writer, "  \"products\": [%s],", writer_text(&driver.products));
    writer_line(&writer, "  \"graph_launches\": %ld,", driver.graph_launches);
    writer_line(&writer, "  \"allocations\": %ld,", driver.allocation_calls);
    writer_line(&writer, "  \"calls\": %ld,", driver.calls);
    writer_append(&writer, "  \"calls_by_name\": {");
    FOR_EACH (tally, driver.tallies)
        writer_print(&writer, "%s\"%.*s\": %ld", tally_index ? ", " : "",
                     (int)strcspn(tally.call, "_"), tally.call, tally.count);
    writer_line(&writer, "},");
    writer_print(&writer, "  \"failed_call\": ");
    if (driver.failed_call)
        write_string(&writer, driver.failed_call);
    else
        writer_append(&writer, "null");
    writer_line(&writer, ",\n  \"faults\": [%s],", writer_text(&driver.faults));
    write_leaks(&writer);
    writer_line(&writer, "}");
    const char *problem = file_write(writer.arena, path, writer.text, writer.length);
    if (problem)
        fprintf(stderr, "gpusim: cannot write the report %s: %s\n", path, problem);
    arena_destroy(writer.arena);
}

void gpusim_write_report(void)
{
    driver_lock();
    if (driver.settings.report_path && !driver.forked)
        write_report(driver.settings.report_path);
    driver_leave(NULL);
}

__attribute__((destructor)) static void report_at_exit(void)
{
    if (driver.arena)
        gpusim_write_report();
}
