// Drops the stores to the workspace that no stage reads. Tiles with halos leave these behind: they
// read their own copies, and store the original in case a stage outside their part wants it.
#include "passes/planner.h"

static Table find_read_buffers(const Planner *planner)
{
    Table read = {.arena = planner->scratch};
    StageList stages = plan_stages(planner->scratch, planner->plan);
    FOR_EACH (stage, stages) {
        ScalarList loads = stage_loads(planner->scratch, stage);
        FOR_EACH (load, loads)
            table_put_pointer(&read, load->access.buffer, stage);
    }
    return read;
}

void drop_unread_stores(Planner *planner)
{
    PartList parts = plan_parts(planner->scratch, planner->plan);
    Table read = {0};
    FOR_EACH (part, parts) {
        if (!part->has_halos)
            continue;
        if (!read.arena)
            read = find_read_buffers(planner);
        FOR_EACH (stage, part->stages) {
            size_t kept = 0;
            FOR_EACH (store, stage->stores)
                if (store.access.buffer->variable || table_get_pointer(&read, store.access.buffer))
                    stage->stores.items[kept++] = store;
            stage->stores.count = kept;
        }
    }
}
