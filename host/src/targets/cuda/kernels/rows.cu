// Reductions, normalisations and losses. A team of threads, a power of two up to the block, shares each row. The
// order of its sums is fixed, so results never vary from run to run.

constexpr Index WARP = 32;

template <class T> FUNCTION T shuffle(T value, Index distance) {
    unsigned words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof(T));
    for (unsigned& word : words) word = __shfl_xor_sync(0xffffffffu, word, distance);
    memcpy(&value, words, sizeof(T));
    return value;
}

template <Index TEAM, Index LENGTH> struct Row {
    Index number, member;

    template <class Visit> FUNCTION void each(Visit visit) const {
        for (Index k = member; k < LENGTH; k += TEAM) visit(k);
    }

    // Every thread of the block must call this, and each gets its own team's result.
    template <class T, class Combine, class Term> FUNCTION T fold(T value, Combine combine, Term term) const {
        each([&](Index k) { value = combine(value, term(k)); });
        for (Index distance = (TEAM < WARP ? TEAM : WARP) / 2; distance > 0; distance /= 2) {
            value = combine(value, shuffle(value, distance));
        }
        if constexpr (TEAM > WARP) {
            __shared__ T warps[BLOCK / WARP];
            if (threadIdx.x % WARP == 0) warps[threadIdx.x / WARP] = value;
            __syncthreads();
            const T* own = warps + threadIdx.x / TEAM * (TEAM / WARP);
            value = own[0];
            for (Index warp = 1; warp < TEAM / WARP; ++warp) value = combine(value, own[warp]);
            __syncthreads();
        }
        return value;
    }

    template <class Term> FUNCTION float sum(Term term) const {
        return fold(0.0f, [](float a, float b) { return a + b; }, term);
    }
};

// A team with no row still joins in the shuffles and barriers, as members of no elements.
template <Index TEAM, Index ROWS, Index LENGTH, class Visit> FUNCTION void for_each_row(Visit visit) {
    constexpr Index TEAMS = BLOCK / TEAM, IDLE = 0x80000000u;
    for (Index first = blockIdx.x * TEAMS; first < ROWS; first += gridDim.x * TEAMS) {
        const Index number = first + threadIdx.x / TEAM;
        visit(Row<TEAM, LENGTH>{number, number < ROWS ? threadIdx.x % TEAM : IDLE});
    }
}

// Exact, and rounded towards zero. The terms' sum may not fit, but those of their quotients and remainders do.
template <Index TEAM, Index LENGTH, class Term> FUNCTION Wide integer_mean(Row<TEAM, LENGTH> row, Term term) {
    constexpr Wide COUNT = LENGTH > 0 ? LENGTH : 1;
    const auto plus = [](Wide a, Wide b) { return a + b; };
    const Wide quotients = row.fold(Wide(0), plus, [=](Index k) { return Wide(term(k)) / COUNT; });
    const Wide remainders = row.fold(Wide(0), plus, [=](Index k) { return Wide(term(k)) % COUNT; });
    const Wide whole = quotients + remainders / COUNT, rest = remainders % COUNT;
    return whole - (whole > 0 && rest < 0) + (whole < 0 && rest > 0);
}

enum Reduction { SUM, MEAN, PRODUCT, MAX, MIN };

template <Index TEAM, Index ROWS, Index LENGTH, class T, Reduction KIND, class X, class Y>
__device__ void reduce(X x, Y y, Site) {
    for_each_row<TEAM, ROWS, LENGTH>([=](Row<TEAM, LENGTH> row) {
        const T start = KIND == MAX ? Limits<T>::lowest() : KIND == MIN ? Limits<T>::highest() : T(KIND == PRODUCT);
        const auto combine = [](T a, T b) {
            return KIND == MAX ? larger(a, b) : KIND == MIN ? smaller(a, b) : KIND == PRODUCT ? multiply(a, b) : add(a, b);
        };
        const auto at = [=](Index k) { return x(row.number * LENGTH + k); };
        T result;
        if constexpr (KIND != MEAN) result = row.fold(start, combine, at);
        else if constexpr (Limits<T>::IS_FLOAT) result = row.fold(start, combine, at) / T(LENGTH);
        else result = T(integer_mean(row, at));
        if (row.member == 0) y(row.number) = result;
    });
}

template <class T> struct Candidate {
    T value;
    int at;
};

template <Index TEAM, Index ROWS, Index LENGTH, class T, bool LARGEST, bool LAST, class X, class Y>
__device__ void find_extreme(X x, Y y, Site) {
    for_each_row<TEAM, ROWS, LENGTH>([=](Row<TEAM, LENGTH> row) {
        const auto better = [](Candidate<T> a, Candidate<T> b) {
            const auto beats = [](T p, T q) { return (p != p && q == q) || (LARGEST ? p > q : p < q); };
            if (a.at < 0 || b.at < 0) return a.at < 0 ? b : a;
            if (beats(a.value, b.value) || beats(b.value, a.value)) return beats(a.value, b.value) ? a : b;
            return (a.at > b.at) == LAST ? a : b;
        };
        const auto candidate = [=](Index k) { return Candidate<T>{x(row.number * LENGTH + k), int(k)}; };
        const Candidate<T> best = row.fold(Candidate<T>{0, -1}, better, candidate);
        if (row.member == 0) y(row.number) = best.at;
    });
}

template <Index TEAM, Index ROWS, Index LENGTH, bool IS_LOG, class X, class Y>
__device__ void softmax(X x, Y y, Site) {
    for_each_row<TEAM, ROWS, LENGTH>([=](Row<TEAM, LENGTH> row) {
        const auto at = [=](Index k) { return x(row.number * LENGTH + k); };
        const float most = row.fold(Limits<float>::lowest(), [](float a, float b) { return larger(a, b); }, at);
        const float total = row.sum([=](Index k) { return expf(at(k) - most); });
        row.each([=](Index k) {
            y(row.number * LENGTH + k) = IS_LOG ? at(k) - most - logf(total) : expf(at(k) - most) / total;
        });
    });
}

template <Index TEAM, Index ROWS, Index LENGTH, class X, class E, class S, class B, class Y>
__device__ void normalize(X x, E epsilon, S scale, B shift, Y y, Site) {
    for_each_row<TEAM, ROWS, LENGTH>([=](Row<TEAM, LENGTH> row) {
        const auto at = [=](Index k) { return x(row.number * LENGTH + k); };
        const float mean = row.sum(at) / LENGTH;
        const float variance = row.sum([=](Index k) { return (at(k) - mean) * (at(k) - mean); }) / LENGTH;
        const float factor = 1.0f / sqrtf(variance + epsilon(0));
        row.each([=](Index k) { y(row.number * LENGTH + k) = (at(k) - mean) * factor * scale(k) + shift(k); });
    });
}

template <Index ROWS, Index LENGTH, class T, bool PRODUCT, bool EXCLUSIVE, bool REVERSE, class X, class Y>
__device__ void running_total(X x, Y y, Site) {
    for_each(ROWS, [=](Index row) {
        T total = PRODUCT;
        for (Index k = 0; k < LENGTH; ++k) {
            const Index i = row * LENGTH + (REVERSE ? LENGTH - 1 - k : k);
            const T before = total;
            total = PRODUCT ? multiply(total, x(i)) : add(total, x(i));
            y(i) = EXCLUSIVE ? before : total;
        }
    });
}

// Unlike an index, a label does not count from the end.
FUNCTION Index class_of(Wide label, Wide classes, Site site) {
    if (label >= 0 && label < classes) return Index(label);
    report(site, BAD_LABEL, label, classes);
    return 0;
}

template <Index TEAM, Index ROWS, Index SAMPLES, Index CLASSES, class X, class L, class Y>
__device__ void cross_entropy(X x, L labels, Y y, Site site) {
    for_each_row<TEAM, ROWS, SAMPLES>([=](Row<TEAM, SAMPLES> row) {
        const float total = row.sum([=](Index k) { return -x(k * CLASSES + class_of(labels(k), CLASSES, site)); });
        if (row.member == 0) y(0) = total / SAMPLES;
    });
}

template <Index COUNT, Index CLASSES, class X, class L, class Y>
__device__ void cross_entropy_gradient(X x, L labels, Y y, Site site) {
    for_each(COUNT, [=](Index i) {
        const bool is_right = class_of(labels(i / CLASSES), CLASSES, site) == i % CLASSES;
        y(i) = (expf(x(i)) - float(is_right)) / (COUNT / CLASSES);
    });
}
