// Pooling and convolution, on images of [batch, channels, places]. See ir/window.rs for the terms.

constexpr Index NOWHERE = 0xffffffffu;

struct NoAxes {
    static constexpr Index INPUTS = 1, OUTPUTS = 1, TAPS = 1;
    static FUNCTION Index source(Index, Index) { return 0; }
    template <class Visit> static FUNCTION void each_target(Index, Visit visit) { visit(0, 0); }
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

    // Without dilation only one tap in a stride can land, so the others are never tried.
    template <class Visit> static FUNCTION void each_target(Index input, Visit visit) {
        const Wide at = input % INPUT + BEFORE;
        if (at < 0) return;
        Outer::each_target(input / INPUT, [&](Index outer_tap, Index outer) {
            for (Wide tap = DILATION == 1 ? at % STRIDE : 0; tap < KERNEL; tap += DILATION == 1 ? STRIDE : 1) {
                const Wide distance = at - tap * DILATION;
                if (distance < 0 || distance % STRIDE != 0 || distance / STRIDE >= OUTPUT) continue;
                visit(outer_tap * KERNEL + Index(tap), outer * OUTPUT + Index(distance / STRIDE));
            }
        });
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
    W::each_target(i % W::INPUTS, visit);
}

// Where in its plane output `i` has its maximum. As in PyTorch, that is the last NaN, or else the first of the largest.
template <class W, class X> FUNCTION Index argmax(X x, Index i) {
    Index best = NOWHERE;
    float most = 0.0f;
    for_each_source<W>(i, [&](Index, Index at) {
        const float value = x(i / W::OUTPUTS * W::INPUTS + at);
        if (best == NOWHERE || value > most || value != value) best = at, most = value;
    });
    return best;
}

template <Index COUNT, class W, class X, class Y> __device__ void max_pool(X x, Y y, Site) {
    for_each(COUNT, [=](Index i) {
        float most = Limits<float>::lowest();
        for_each_source<W>(i, [&](Index, Index at) { most = larger(most, x(i / W::OUTPUTS * W::INPUTS + at)); });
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
        const Index plane = i / W::OUTPUTS * W::INPUTS, best = argmax<W>(x, i);
        y(i) = best == NOWHERE ? -1 : Wide(plane + (COLUMN_MAJOR ? W::reversed(best) : best));
    });
}

template <Index COUNT, class W, class X, class M, class G, class Y>
__device__ void max_pool_grad(X x, M maxima, G gradient, Y y, Site) {
    for_each(COUNT, [=](Index i) {
        float sum = 0.0f;
        for_each_target<W>(i, [&](Index, Index output) {
            const Index pooled = i / W::INPUTS * W::OUTPUTS + output;
            if (!(x(i) < maxima(pooled)) && argmax<W>(x, pooled) == i % W::INPUTS) sum += gradient(pooled);
        });
        y(i) = sum;
    });
}

// To [batch, channels, taps, outputs], the right factor of a convolution.
template <Index COUNT, class W, class X, class Y> __device__ void im2col(X x, Y y, Site) {
    for_each(COUNT, [=](Index i) {
        const Index at = W::source(i % W::OUTPUTS, i / W::OUTPUTS % W::TAPS);
        y(i) = at == NOWHERE ? 0.0f : x(i / W::OUTPUTS / W::TAPS * W::INPUTS + at);
    });
}

// The transpose of im2col.
template <Index COUNT, class W, class X, class Y> __device__ void col2im(X x, Y y, Site) {
    for_each(COUNT, [=](Index i) {
        float sum = 0.0f;
        for_each_target<W>(i, [&](Index tap, Index at) { sum += x((i / W::INPUTS * W::TAPS + tap) * W::OUTPUTS + at); });
        y(i) = sum;
    });
}

// For groups that are too thin to be worth a GEMM. Each has DEPTH channels in and WIDTH out.
template <Index COUNT, class W, Index GROUPS, Index DEPTH, Index WIDTH, class X, class K, class Y>
__device__ void conv(X x, K weights, Y y, Site) {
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
__device__ void conv_transpose(X x, K weights, Y y, Site) {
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

// The gradient of a convolution's weights, as [FILTERS, taps, CHANNELS], where an im2col would take too much memory.
template <Index COUNT, class W, Index IMAGES, Index CHANNELS, Index FILTERS, class X, class G, class Y>
__device__ void conv_backward_weights(X x, G gradient, Y y, Site) {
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
