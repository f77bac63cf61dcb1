#include "image.h"

image noisy_image(stream *s, ptrdiff_t low, ptrdiff_t high)
{
    const ptrdiff_t alignment = _Alignof(max_align_t);
    image im = {.low = (low - GUARD) & -alignment, .high = high + GUARD};
    const size_t size = im.high - im.low;
    im.actual = (uint8_t *) allocate(size, 1) - im.low;
    im.expected = (uint8_t *) allocate(size, 1) - im.low;
    im.ignored = (bool *) allocate(size, sizeof(bool)) - im.low;
    fill_with_noise(s, im.expected + im.low, size);
    realize(&im);
    return im;
}

void realize(const image *im)
{
    memcpy(im->actual + im->low, im->expected + im->low, im->high - im->low);
}

bool matches(const image *im, ptrdiff_t from, ptrdiff_t to, const char *name)
{
    if (memcmp(im->actual + from, im->expected + from, to - from) == 0) {
        return true;
    }
    for (ptrdiff_t i = from; i < to; i++) {
        if (im->actual[i] != im->expected[i] && !im->ignored[i]) {
            complain("%s has 0x%02x at offset %td, want 0x%02x", name, im->actual[i], i, im->expected[i]);
            return false;
        }
    }
    return true;
}
