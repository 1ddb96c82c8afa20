// Pooling and convolution, on images of [batch, channels, places]. See ops/window.rs for the terms.

constexpr Index NOWHERE = 0xffffffffu;

struct NoAxes {
    static constexpr Index INPUTS = 1, OUTPUTS = 1, TAPS = 1;
    static FUNCTION Index source(Index, Index) { return 0; }
    static FUNCTION Index target(Index, Index) { return 0; }
    static FUNCTION Index divisor(Index, bool) { return 1; }
    static FUNCTION Index reversed(Index) { return 0; }
};

// A window: its last axis, and the window of those before.
template <class Outer, Index INPUT, Index OUTPUT, Index KERNEL, Wide STRIDE, Wide DILATION, Wide BEFORE, Wide AFTER>
struct Axis {
    static constexpr Index INPUTS = Outer::INPUTS * INPUT, OUTPUTS = Outer::OUTPUTS * OUTPUT;
    static constexpr Index TAPS = Outer::TAPS * KERNEL;

    static FUNCTION Wide reach(Index output, Index tap) { return output * STRIDE + tap * DILATION - BEFORE; }

    static FUNCTION Index source(Index output, Index tap) {
        const Wide at = reach(output % OUTPUT, tap % KERNEL);
        const Index outer = Outer::source(output / OUTPUT, tap / KERNEL);
        return outer == NOWHERE || at < 0 || at >= INPUT ? NOWHERE : outer * INPUT + Index(at);
    }

    static FUNCTION Index target(Index input, Index tap) {
        const Wide distance = input % INPUT - reach(0, tap % KERNEL);
        const Index outer = Outer::target(input / INPUT, tap / KERNEL);
        const bool lands = distance >= 0 && distance % STRIDE == 0 && distance / STRIDE < OUTPUT;
        return outer == NOWHERE || !lands ? NOWHERE : outer * OUTPUT + Index(distance / STRIDE);
    }

    static FUNCTION Index divisor(Index output, bool counts_padding) {
        Index counted = 0;
        for (Index tap = 0; tap < KERNEL; ++tap) {
            const Wide at = reach(output % OUTPUT, tap);
            counted += counts_padding ? at < INPUT + AFTER : at >= 0 && at < INPUT;
        }
        return counted * Outer::divisor(output / OUTPUT, counts_padding);
    }

    // The column-major number of an input.
    static FUNCTION Index reversed(Index input) { return input % INPUT * Outer::INPUTS + Outer::reversed(input / INPUT); }
};

// Visits each tap of output `i` that is no padding, with its place in the plane.
template <class W, class Visit> FUNCTION void for_each_source(Index i, Visit visit) {
    for (Index tap = 0; tap < W::TAPS; ++tap) {
        const Index source = W::source(i % W::OUTPUTS, tap);
        if (source != NOWHERE) visit(tap, source);
    }
}

// Visits each tap that falls on input `i`, with its output's place in the plane.
template <class W, class Visit> FUNCTION void for_each_target(Index i, Visit visit) {
    for (Index tap = 0; tap < W::TAPS; ++tap) {
        const Index target = W::target(i % W::INPUTS, tap);
        if (target != NOWHERE) visit(tap, target);
    }
}

template <Index COUNT, class W, class X, class Y> __device__ void max_pool(X x, Y y, Site) {
    for_each(COUNT, [=](Index i) {
        float most = Limits<float>::lowest();
        for_each_source<W>(i, [&](Index, Index at) { most = fmaxf(most, x(i / W::OUTPUTS * W::INPUTS + at)); });
        y(i) = most;
    });
}

template <Index COUNT, class W, bool COUNTS_PADDING, class X, class Y> __device__ void average_pool(X x, Y y, Site) {
    for_each(COUNT, [=](Index i) {
        float sum = 0.0f;
        for_each_source<W>(i, [&](Index, Index at) { sum += x(i / W::OUTPUTS * W::INPUTS + at); });
        y(i) = sum / W::divisor(i % W::OUTPUTS, COUNTS_PADDING);
    });
}

template <Index COUNT, class W, bool COLUMN_MAJOR, class X, class Y> __device__ void max_index(X x, Y y, Site) {
    for_each(COUNT, [=](Index i) {
        const Index plane = i / W::OUTPUTS * W::INPUTS;
        Index best = NOWHERE;
        for_each_source<W>(i, [&](Index, Index at) {
            if (best == NOWHERE || x(plane + at) > x(plane + best)) best = at;
        });
        y(i) = best == NOWHERE ? -1 : Wide(plane + (COLUMN_MAJOR ? W::reversed(best) : best));
    });
}

template <Index COUNT, class W, class X, class M, class G, class Y>
__device__ void unpool(X x, M maxima, G gradient, Y y, Site) {
    for_each(COUNT, [=](Index i) {
        const Index plane = i / W::INPUTS;
        float sum = 0.0f;
        for_each_target<W>(i, [&](Index tap, Index output) {
            const Index pooled = plane * W::OUTPUTS + output;
            if (x(i) != maxima(pooled)) return;
            bool is_first = true;
            for_each_source<W>(output, [&](Index other, Index at) {
                if (other < tap && x(plane * W::INPUTS + at) == x(i)) is_first = false;
            });
            if (is_first) sum += gradient(pooled);
        });
        y(i) = sum;
    });
}

// To [batch, channels, taps, outputs], the right factor of a convolution.
template <Index COUNT, class W, class X, class Y> __device__ void patches(X x, Y y, Site) {
    for_each(COUNT, [=](Index i) {
        const Index at = W::source(i % W::OUTPUTS, i / W::OUTPUTS % W::TAPS);
        y(i) = at == NOWHERE ? 0.0f : x(i / W::OUTPUTS / W::TAPS * W::INPUTS + at);
    });
}

// The transpose of that.
template <Index COUNT, class W, class X, class Y> __device__ void fold(X x, Y y, Site) {
    for_each(COUNT, [=](Index i) {
        float sum = 0.0f;
        for_each_target<W>(i, [&](Index tap, Index at) { sum += x((i / W::INPUTS * W::TAPS + tap) * W::OUTPUTS + at); });
        y(i) = sum;
    });
}

// For groups that are too thin to be worth a matrix product. Each has DEPTH channels in and WIDTH out.
template <Index COUNT, class W, Index GROUPS, Index DEPTH, Index WIDTH, class X, class K, class Y>
__device__ void convolve(X x, K weights, Y y, Site) {
    for_each(COUNT, [=](Index i) {
        const Index plane = i / W::OUTPUTS, first = plane / WIDTH * DEPTH, filter = plane % (GROUPS * WIDTH);
        float sum = 0.0f;
        for_each_source<W>(i, [&](Index tap, Index at) {
            for (Index c = 0; c < DEPTH; ++c) {
                sum += x((first + c) * W::INPUTS + at) * weights((filter * DEPTH + c) * W::TAPS + tap);
            }
        });
        y(i) = sum;
    });
}

template <Index COUNT, class W, Index GROUPS, Index DEPTH, Index WIDTH, class X, class K, class Y>
__device__ void convolve_transposed(X x, K weights, Y y, Site) {
    for_each(COUNT, [=](Index i) {
        const Index plane = i / W::INPUTS, first = plane / WIDTH * DEPTH, own = plane / WIDTH % GROUPS * DEPTH;
        float sum = 0.0f;
        for_each_target<W>(i, [&](Index tap, Index at) {
            for (Index c = 0; c < DEPTH; ++c) {
                sum += x((first + c) * W::OUTPUTS + at) * weights(((own + c) * WIDTH + plane % WIDTH) * W::TAPS + tap);
            }
        });
        y(i) = sum;
    });
}

// The gradient of a convolution's weights, as [FILTERS, taps, CHANNELS], where patches would take too much memory.
template <Index COUNT, class W, Index IMAGES, Index CHANNELS, Index FILTERS, class X, class G, class Y>
__device__ void correlate(X x, G gradient, Y y, Site) {
    for_each(COUNT, [=](Index i) {
        const Index channel = i % CHANNELS, tap = i / CHANNELS % W::TAPS, filter = i / CHANNELS / W::TAPS;
        double sum = 0.0;
        for (Index n = 0; n < IMAGES * W::OUTPUTS; ++n) {
            const Index image = n / W::OUTPUTS, output = n % W::OUTPUTS, at = W::source(output, tap);
            if (at == NOWHERE) continue;
            sum += x((image * CHANNELS + channel) * W::INPUTS + at) *
                   gradient((image * FILTERS + filter) * W::OUTPUTS + output);
        }
        y(i) = float(sum);
    });
}
