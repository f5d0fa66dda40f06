// Writes the timers and the peak's loop of a library that is to be profiled.
#include "codegen/cpu/profile.h"

// Enough independent sums to hide the latency of two FMA units, and few enough for 16 registers.
enum { PEAK_CHAINS = 12, PEAK_STEPS = 200000 };

// `wanted` may be NULL, to count them all.
static size_t timers_before(const Program *program, const Kernel *wanted)
{
    size_t count = 0;
    FOR_EACH (plan, program->plans) {
        FOR_EACH (kernel, plan->kernels)
            if (kernel == wanted)
                return count + kernel_index;
        count += plan->kernels.count;
    }
    return count;
}

size_t profile_timer_count(const Program *program)
{
    return timers_before(program, NULL);
}

void write_profile_start(Writer *writer)
{
    writer_line(writer, "void nnc_profile_start(const nnc_call *), nnc_profile_lap(int);");
    writer_line(writer, "nnc_profile_start(call);");
}

void write_profile_lap(Writer *writer, const Program *program, const Kernel *kernel)
{
    writer_line(writer, "nnc_profile_lap(%zu);", timers_before(program, kernel));
}

const char *emit_peak_loop(Routines *routines, const Processor *processor)
{
    Writer writer = {.arena = routines->arena, .depth = 1};
    // So small that the sums neither overflow nor become subnormal.
    writer_line(&writer, "volatile nnc_real opaque = 1e-10;");
    writer_line(&writer, "const nnc_vector factor = NNC_SPLAT(nnc_vector, opaque);");
    for (int chain = 0; chain < PEAK_CHAINS; chain++)
        writer_line(&writer, "nnc_vector sum%d = NNC_SPLAT(nnc_vector, opaque);", chain);
    writer_open_block(&writer, "for (int step = 0; step < %d; step++)", PEAK_STEPS);
    for (int chain = 0; chain < PEAK_CHAINS; chain++)
        writer_line(&writer, "sum%d = nnc_fma(sum%d, factor, sum%d);", chain, chain, chain);
    writer_close_block(&writer);
    writer_line(&writer, "__attribute__((unused)) volatile nnc_vector kept;");
    for (int chain = 0; chain < PEAK_CHAINS; chain++)
        writer_line(&writer, "kept = sum%d;", chain);
    writer_line(&writer, "*operations = 2.0 * NNC_LANES * %d * %d;", PEAK_CHAINS, PEAK_STEPS);
    return routines_add(
        routines, (Routine){.name = arena_format(routines->arena, "nnc_peak_%s", processor->label),
                            .comment = "Multiplies and adds as fast as one core can.",
                            .parameters = "double *operations",
                            .body = writer_text(&writer),
                            .processor = processor,
                            .effort = EFFORT_FULL});
}

static const char timers[] = "#include <time.h>\n"
                             "\n"
                             "#define EXPORTED __attribute__((visibility(\"default\")))\n"
                             "\n"
                             "EXPORTED double " PROFILE_SECONDS_SYMBOL "[NNC_TIMER_COUNT + 1];\n"
                             "EXPORTED int " PROFILE_THREADS_SYMBOL ";\n"
                             "static struct timespec nnc_lap_start;\n"
                             "\n"
                             "static double nnc_lap(void)\n"
                             "{\n"
                             "    struct timespec before = nnc_lap_start;\n"
                             "    clock_gettime(CLOCK_MONOTONIC, &nnc_lap_start);\n"
                             "    return (double)(nnc_lap_start.tv_sec - before.tv_sec) +\n"
                             "           1e-9 * (double)(nnc_lap_start.tv_nsec - before.tv_nsec);\n"
                             "}\n"
                             "\n"
                             "HIDDEN void nnc_profile_start(const nnc_call *call)\n"
                             "{\n"
                             "    " PROFILE_THREADS_SYMBOL " = call->threads;\n"
                             "    nnc_lap();\n"
                             "}\n"
                             "\n"
                             "HIDDEN void nnc_profile_lap(int timer)\n"
                             "{\n"
                             "    " PROFILE_SECONDS_SYMBOL "[timer] += nnc_lap();\n"
                             "}\n"
                             "\n"
                             "EXPORTED double " PROFILE_PEAK_SYMBOL "(void)\n"
                             "{\n"
                             "    double operations;\n"
                             "    nnc_lap();\n"
                             "    NNC_PEAK_LOOP(&operations);\n"
                             "    return operations / nnc_lap();\n"
                             "}\n";

void write_profile_definitions(Writer *writer, const Program *program, const char *peak_loop)
{
    writer_line(writer, "#define NNC_TIMER_COUNT %zu", profile_timer_count(program));
    writer_line(writer, "#define NNC_PEAK_LOOP %s\n", peak_loop);
    writer_append(writer, timers);
}
