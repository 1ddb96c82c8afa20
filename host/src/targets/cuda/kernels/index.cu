// Gathering, interpolating and scattering. Here and in the files that follow, a tensor is a function from an
// element's row-major number to its value or, for an output, to its place.

// A place along an axis. Negative indices count from the end.
FUNCTION Index place(Wide index, Wide length, Site site) {
    if (index >= -length && index < length) return Index(index < 0 ? index + length : index);
    report(site, BAD_INDEX, index, length);
    return 0;
}

// The data is [outer, LENGTH, INNER], and the output [outer, PICKS, INNER].
template <Index COUNT, Index LENGTH, Index PICKS, Index INNER, bool PER_ELEMENT, class X, class I, class Y>
__device__ void gather(X data, I indices, Y y, Site site) {
    for_each(COUNT, [=](Index i) {
        const Index at = place(indices(PER_ELEMENT ? i : i / INNER % PICKS), LENGTH, site);
        y(i) = data((i / INNER / PICKS * LENGTH + at) * INNER + i % INNER);
    });
}

template <Index COUNT, Index LENGTH, Index PICKS, Index INNER, Index TAPS, class X, class I, class W, class Y>
__device__ void interpolate(X data, I indices, W weights, Y y, Site site) {
    for_each(COUNT, [=](Index i) {
        float sum = 0.0f;
        for (Index tap = 0; tap < TAPS; ++tap) {
            const Index entry = i / INNER % PICKS * TAPS + tap, at = place(indices(entry), LENGTH, site);
            sum += weights(entry) * data((i / INNER / PICKS * LENGTH + at) * INNER + i % INNER);
        }
        y(i) = sum;
    });
}

// The block of the data that a tuple of indices selects within `block`.
template <Index... LENGTHS, class I> FUNCTION Index selected(I indices, Index tuple, Index block, Site site) {
    Index at = tuple * sizeof...(LENGTHS);
    ((block = block * LENGTHS + place(indices(at++), LENGTHS, site)), ...);
    return block;
}

template <Index COUNT, Index INNER, Index TUPLES_PER_BATCH, Index... LENGTHS, class X, class I, class Y>
__device__ void gather_nd(X data, I indices, Y y, Site site) {
    for_each(COUNT, [=](Index i) {
        const Index tuple = i / INNER;
        y(i) = data(selected<LENGTHS...>(indices, tuple, tuple / TUPLES_PER_BATCH, site) * INNER + i % INNER);
    });
}

// The output holds the data already. Each thread takes the tuples in order, so repeats give the same bits each time.
template <class T, T (*MERGE)(T, T), Index INNER, Index TUPLES, Index... LENGTHS, class I, class U, class Y>
__device__ void scatter_nd(I indices, U updates, Y y, Site site) {
    for_each(INNER, [=](Index i) {
        for (Index tuple = 0; tuple < TUPLES; ++tuple) {
            T& element = y(selected<LENGTHS...>(indices, tuple, 0, site) * INNER + i);
            element = MERGE(element, updates(tuple * INNER + i));
        }
    });
}

// For what cuBLAS does not take: integers, empty sums and huge broadcasts. Both stacks are as long as the output's.
template <class T, Index COUNT, Index ROWS, Index COLUMNS, Index DEPTH, class A, class B, class Y>
__device__ void product(A a, B b, Y y, Site) {
    for_each(COUNT, [=](Index i) {
        const LongIndex row = i / COLUMNS, matrix = row / ROWS;
        T sum = 0;
        for (Index k = 0; k < DEPTH; ++k) {
            sum = add(sum, multiply(a(row * DEPTH + k), b((matrix * DEPTH + k) * COLUMNS + i % COLUMNS)));
        }
        y(i) = sum;
    });
}
