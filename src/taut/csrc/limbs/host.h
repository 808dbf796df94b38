// SPDX-License-Identifier: 0BSD
// The host's side of a model in limbs: splitting its inputs, and merging its outputs. Values are in the order of the
// original model, and are doubles since a float holds only 24 bits.
#ifndef TAUT_LIMBS_HOST_H
#define TAUT_LIMBS_HOST_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

// A value is the sum of (limbs[i] - zeros[i]) * scale * radix**(count - 1 - i).
typedef struct {
    size_t size;
    size_t planar_channels;  // the values have this many planes one after another, and the limbs interleave them
    int count, radix;
    double scale;
    int zeros[4];
} taut_limb_port;

static inline size_t taut_limb_place(const taut_limb_port *port, size_t index) {
    const size_t plane = port->size / port->planar_channels;
    return index % plane * port->planar_channels + index / plane;
}

// Fills `count` input tensors. Returns how many values it took: if that is less than `size`, it is the index of one
// that is not finite, or is outside the calibrated range.
static inline size_t taut_limbs_split(const taut_limb_port *port, const double *values, int8_t *const *limbs) {
    const double end = ldexp(1, 8 * port->count - 1);
    for (size_t index = 0; index < port->size; index++) {
        const double steps = rint(values[index] / port->scale);
        if (!(steps >= -end && steps < end)) return index;
        uint32_t digits = (uint32_t)(steps + end);
        for (int limb = port->count - 1; limb >= 0; limb--, digits >>= 8)
            limbs[limb][taut_limb_place(port, index)] = (int8_t)((int)(digits & 0xff) - 128);
    }
    return port->size;
}

// Reads `count` output tensors.
static inline void taut_limbs_merge(const taut_limb_port *port, int8_t *const *limbs, double *values) {
    for (size_t index = 0; index < port->size; index++) {
        int64_t steps = 0;
        for (int limb = 0; limb < port->count; limb++)
            steps = steps * port->radix + limbs[limb][taut_limb_place(port, index)] - port->zeros[limb];
        values[index] = (double)steps * port->scale;
    }
}

#endif
