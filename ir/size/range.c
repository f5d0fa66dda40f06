// Proves inequalities between sizes, by replacing one atom at a time with its worst case.
#include "ir/size/pool.h"

// Proofs branch at each minimum and maximum; past this many atoms they are not worth finding.
enum { MAX_PROOF_DEPTH = 24 };

static bool prove(const Size *size, int depth);

static bool involves_axes(const Atom *atom)
{
    if (atom->kind == ATOM_SYMBOL)
        return atom->symbol->extent || atom->symbol->position >= 0;
    const Size *sides[] = {atom->left, atom->right};
    for (size_t s = 0; s < COUNT_OF(sides); s++)
        for (int t = 0; t < sides[s]->term_count; t++)
            for (int f = 0; f < sides[s]->terms[t].factor_count; f++)
                if (involves_axes(sides[s]->terms[t].factors[f]))
                    return true;
    return false;
}

// An atom's bounds mention only older atoms, so the newest goes first; axes go before the sizes
// that their extents are made of.
static const Atom *atom_to_eliminate(const Size *size)
{
    const Atom *best = size->terms[0].factors[0];
    for (int t = 0; t < size->term_count; t++)
        for (int f = 0; f < size->terms[t].factor_count; f++) {
            const Atom *atom = size->terms[t].factors[f];
            int lead = (int)involves_axes(atom) - (int)involves_axes(best);
            if (lead > 0 || (lead == 0 && atom->order > best->order))
                best = atom;
        }
    return best;
}

// size = coefficient × atom + rest, and it is least where the atom is least if `rising`.
typedef struct {
    const Size *coefficient, *rest;
    bool rising;
    int depth;
} Line;

static bool holds_at(const Line *line, const Size *value)
{
    return prove(size_add(size_multiply(line->coefficient, value), line->rest), line->depth);
}

static bool holds_for_symbol(const Line *line, const Symbol *symbol)
{
    if (line->rising)
        return holds_at(line, size_constant(line->rest->pool, symbol->least));
    return symbol->extent && holds_at(line, size_plus(symbol->extent, -1));
}

static bool holds_for_quotient(const Line *line, const Size *dividend, const Size *divisor)
{
    if (line->rising && prove(dividend, line->depth) && prove(line->rest, line->depth))
        return true;
    // n - d < d (n / d) <= n, and a whole number is >= 0 once d times it is > -d.
    const Size *slack = size_plus(divisor, -1);
    Line scaled = *line;
    scaled.rest = size_add(size_multiply(line->rest, divisor), slack);
    return holds_at(&scaled, line->rising ? size_subtract(dividend, slack) : dividend);
}

static bool search_proof(const Size *size, int depth)
{
    const Atom *atom = atom_to_eliminate(size);
    Line line = {.depth = depth};
    if (!size_split(size, atom, &line.coefficient, &line.rest))
        return false;
    line.rising = prove(line.coefficient, depth);
    if (!line.rising && !prove(size_times(line.coefficient, -1), depth))
        return false;
    if (atom->kind == ATOM_SYMBOL)
        return holds_for_symbol(&line, atom->symbol);
    if (atom->kind == ATOM_QUOTIENT)
        return holds_for_quotient(&line, atom->left, atom->right);
    if (line.rising == (atom->kind == ATOM_MINIMUM))
        return holds_at(&line, atom->left) && holds_at(&line, atom->right);
    return holds_at(&line, atom->left) || holds_at(&line, atom->right);
}

static bool prove(const Size *size, int depth)
{
    if (size_is_constant(size))
        return size->constant >= 0;
    if (size->sign != SIGN_UNTRIED)
        return size->sign == SIGN_NONNEGATIVE;
    if (depth > MAX_PROOF_DEPTH)
        return false;
    bool proved = search_proof(size, depth + 1);
    ((Size *)size)->sign = proved ? SIGN_NONNEGATIVE : SIGN_UNPROVED;
    return proved;
}

bool size_is_nonnegative(const Size *size)
{
    return prove(size, 0);
}

bool size_is_below(const Size *size, const Size *limit)
{
    return size_is_nonnegative(
        size_sum(size->pool, (const Size *[]){limit, size}, (int64_t[]){1, -1}, 2, -1));
}

// ---- Constant bounds, by interval arithmetic. ±SIZE_LIMIT stands for no bound. ----

typedef struct {
    int64_t low, high;
} Interval;

static int64_t least(int64_t left, int64_t right)
{
    return left < right ? left : right;
}

static int64_t most(int64_t left, int64_t right)
{
    return left > right ? left : right;
}

static Interval interval_of(const Size *size);

static Interval interval_of_atom(const Atom *atom)
{
    if (atom->kind == ATOM_SYMBOL) {
        const Size *extent = atom->symbol->extent;
        return (Interval){atom->symbol->least,
                          extent ? saturating_add(interval_of(extent).high, -1) : SIZE_LIMIT};
    }
    Interval left = interval_of(atom->left), right = interval_of(atom->right);
    if (atom->kind == ATOM_MINIMUM)
        return (Interval){least(left.low, right.low), least(left.high, right.high)};
    if (atom->kind == ATOM_MAXIMUM)
        return (Interval){most(left.low, right.low), most(left.high, right.high)};
    int64_t smallest = most(right.low, 1), largest = most(right.high, 1);
    return (Interval){
        left.low == -SIZE_LIMIT ? left.low
                                : floor_divide(left.low, left.low < 0 ? smallest : largest),
        left.high == SIZE_LIMIT ? left.high
                                : floor_divide(left.high, left.high < 0 ? largest : smallest),
    };
}

static Interval multiply_intervals(Interval left, Interval right)
{
    int64_t a = saturating_multiply(left.low, right.low),
            b = saturating_multiply(left.low, right.high);
    int64_t c = saturating_multiply(left.high, right.low),
            d = saturating_multiply(left.high, right.high);
    return (Interval){least(least(a, b), least(c, d)), most(most(a, b), most(c, d))};
}

static Interval interval_of(const Size *size)
{
    Interval sum = {size->constant, size->constant};
    for (int t = 0; t < size->term_count; t++) {
        const Term *term = &size->terms[t];
        Interval product = {term->coefficient, term->coefficient};
        for (int f = 0; f < term->factor_count; f++)
            product = multiply_intervals(product, interval_of_atom(term->factors[f]));
        sum = (Interval){saturating_add(sum.low, product.low),
                         saturating_add(sum.high, product.high)};
    }
    return sum;
}

int64_t size_upper_bound(const Size *size)
{
    int64_t high = interval_of(size).high;
    return high == SIZE_LIMIT ? INT64_MAX : high;
}

int64_t size_lower_bound(const Size *size)
{
    int64_t low = interval_of(size).low;
    return low == -SIZE_LIMIT ? INT64_MIN : low;
}
