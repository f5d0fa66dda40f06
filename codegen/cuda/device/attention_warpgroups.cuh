// The two products of attention by wgmma. A warpgroup multiplies its 64 own rows, which lie in shared
// memory too, by a whole tile of 64 other rows. Scores and sums lie as those of HalfProducts do.

template <class Format> struct WarpgroupProducts : HalfProducts<Format> {
    typedef typename HalfProducts<Format>::Element Element;
    // A tile lies in square panels, each of whose rows is a swizzled line.
    static constexpr int SIDE = 64, PANEL_BYTES = SIDE * SIDE * sizeof(Element);

    // In elements.
    static DEVICE unsigned place(unsigned row, unsigned column)
    {
        return (column / SIDE * SIDE + row) * SIDE + (column % SIDE ^ row % 8 * 8);
    }

    static DEVICE int64_t describe(const Element *tile, int row, int column)
    {
        return describe_lines(__cvta_generic_to_shared(tile), place(row, column) * sizeof(Element), PANEL_BYTES);
    }

    static DEVICE void publish_tiles()
    {
        publish_to_wgmma();
    }

    template <int CHUNKS> static DEVICE void dot_products(float (&scores)[8][4], const Element *own, const Element *tile)
    {
#pragma unroll
        for (int i = 0; i < SIDE / 2; i++)
            scores[i / 4][i % 4] = 0; // only so that the operands are defined
        pin(scores);
        begin_wgmmas();
        wgmma<false, false, false>(Format{}, scores, describe(own, 0, 0), describe(tile, 0, 0));
#pragma unroll
        for (int chunk = 1; chunk < CHUNKS; chunk++)
            wgmma<false, false>(Format{}, scores, describe(own, 0, 16 * chunk), describe(tile, 0, 16 * chunk));
        commit_wgmmas();
        wait_for_wgmmas<0>();
        pin(scores);
    }

    template <int CHUNKS> static DEVICE void add_weighted(float (&sums)[CHUNKS][2][4], const float (&weights)[8][4], const Element *tile)
    {
        constexpr int PANELS = 16 * CHUNKS / SIDE;
        auto &of_panel = (float(&)[PANELS][8][4])sums;
        unsigned left[SIDE / 16][4];
#pragma unroll
        for (int i = 0; i < SIDE / 16; i++)
            HalfProducts<Format>::pack_weights(left[i], weights + 2 * i);
        pin(left);
        pin(sums);
        begin_wgmmas();
#pragma unroll
        for (int i = 0; i < SIDE / 16; i++)
#pragma unroll
            for (int panel = 0; panel < PANELS; panel++)
                wgmma<true>(Format{}, of_panel[panel], left[i], describe(tile, 16 * i, SIDE * panel));
        commit_wgmmas();
        wait_for_wgmmas<0>();
        pin(sums);
    }
};

template <class Format> constexpr bool IS_BY_WARPGROUPS<WarpgroupProducts<Format>> = true;
