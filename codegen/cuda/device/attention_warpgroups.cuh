// The two products of attention by wgmma. A warpgroup multiplies its 64 own rows, which lie in shared
// memory too, by a whole tile of other rows. Scores and sums lie as those of mma.sync do.

template <class Format> struct WarpgroupProducts : HalfProducts<Format> {
    typedef typename HalfProducts<Format>::Element Element;
    // A tile lies in square panels, each of whose rows is a swizzled line.
    static constexpr int SIDE = 64, PANEL_BYTES = SIDE * SIDE * sizeof(Element);

    // In elements, within a tile that has SIDE rows.
    template <int ROWS = SIDE> static DEVICE unsigned place(unsigned row, unsigned column)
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

// In tf32, wgmma does not round, and takes only lines that run along the terms. So each thread
// rounds the pieces of a tile that it has copied, and writes them transposed for add_weighted.
template <> struct WarpgroupProducts<Tf32> : Tf32Products {
    static constexpr int SIDE = 64, LINE = 32;

    // In elements. A tile lies in panels of ROWS swizzled lines.
    template <int ROWS> static DEVICE unsigned place(unsigned row, unsigned column)
    {
        return (column / LINE * ROWS + row) * LINE + (column % LINE ^ row % 8 * 4);
    }

    template <int ROWS> static DEVICE int64_t describe(const float *tile, int row, int column)
    {
        return describe_lines(__cvta_generic_to_shared(tile), place<ROWS>(row, column) * sizeof(float), 16);
    }

    static DEVICE void publish_tiles()
    {
        publish_to_wgmma();
    }

    // Four columns of every other one of eight rows. Transposed, these rows are the four terms from
    // `term` on, which is the order in which add_weighted has their weights. The pieces of eight
    // neighbouring threads lie on a diagonal, so that they are in different banks either way.
    template <int ROWS> struct Piece {
        int term, column;

        DEVICE Piece(unsigned number)
            : term((number / 8 % (ROWS / 4) ^ number % 8 / 2) * 4), column((number / (2 * ROWS) * 8 + number % 8) * 4)
        {
        }

        DEVICE int row(int i) const
        {
            return (term & ~7) + term / 4 % 2 + 2 * i;
        }
    };

    // It rounds as Tf32Products does, so that a sweep which uses those finds the same scores.
    template <int LENGTH, bool IS_DOTTED, bool IS_WEIGHTED, int ROWS>
    static DEVICE void settle(Piece<ROWS> piece, float *tile, float *transposed)
    {
        Vector<unsigned, 4> columns[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float *const address = tile + place<ROWS>(piece.row(i), piece.column);
            const auto values = load<4>(address);
            Vector<unsigned, 4> row;
#pragma unroll
            for (int j = 0; j < 4; j++)
                columns[j].lanes[i] = row.lanes[j] = IS_DOTTED ? Tf32::round(values.lanes[j]) : round_for_wgmma(values.lanes[j]);
            if constexpr (IS_DOTTED)
                store((unsigned *)address, row);
        }
#pragma unroll
        for (int j = 0; j < 4 && IS_WEIGHTED; j++)
            store((unsigned *)transposed + place<LENGTH>(piece.column + j, piece.term), columns[j]);
    }

    template <int CHUNKS, int EIGHTS> static DEVICE void dot_products(float (&scores)[EIGHTS][4], const float *own, const float *tile)
    {
#pragma unroll
        for (int i = 0; i < 4 * EIGHTS; i++)
            scores[i / 4][i % 4] = 0; // only so that the operands are defined
        pin(scores);
        begin_wgmmas();
        wgmma<false, false, false>(Tf32{}, scores, describe<SIDE>(own, 0, 0), describe<8 * EIGHTS>(tile, 0, 0));
#pragma unroll
        for (int term = 8; term < 16 * CHUNKS; term += 8)
            wgmma<false, false>(Tf32{}, scores, describe<SIDE>(own, 0, term), describe<8 * EIGHTS>(tile, 0, term));
        commit_wgmmas();
        wait_for_wgmmas<0>();
        pin(scores);
    }

    template <int CHUNKS, int EIGHTS>
    static DEVICE void add_weighted(float (&sums)[CHUNKS][2][4], const float (&weights)[EIGHTS][4], const float *transposed)
    {
        constexpr int PANELS = 16 * CHUNKS / SIDE;
        auto &of_panel = (float(&)[PANELS][8][4])sums;
        unsigned left[EIGHTS][4];
#pragma unroll
        for (int i = 0; i < 4 * EIGHTS; i++)
            left[i / 4][i % 4] = round_for_wgmma(weights[i / 4][i % 2 * 2 + i % 4 / 2]);
        pin(left);
        pin(sums);
        begin_wgmmas();
#pragma unroll
        for (int i = 0; i < EIGHTS; i++)
#pragma unroll
            for (int panel = 0; panel < PANELS; panel++)
                wgmma<false>(Tf32{}, of_panel[panel], left[i], describe<16 * CHUNKS>(transposed, SIDE * panel, 8 * i));
        commit_wgmmas();
        wait_for_wgmmas<0>();
        pin(sums);
    }
};

template <class Format> constexpr bool IS_BY_WARPGROUPS<WarpgroupProducts<Format>> = true;
template <> constexpr bool SETTLES_TILES<WarpgroupProducts<Tf32>> = true;
