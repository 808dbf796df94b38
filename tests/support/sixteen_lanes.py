"""Vectors of 16 lanes in plain C, so that AVX-512's plans and kernels also run on processors without it.

Each operation is generic.h's, lane by lane. Only avx512.h itself is then left untested there.
"""

import re
from dataclasses import replace

from support.c_kernels import CSRC
from support.compiled import UNOPTIMISED

from taut import targets

TARGET = replace(targets.resolve("avx512"), name="generic", simd="sixteen.h", features=(), flags=())
FLAGS = UNOPTIMISED  # inlining loops of 16 into every tile would take minutes

_VECTORS = """
#undef TAUT_LANES
#define TAUT_LANES 16
#define EACH(count) for (int i = 0; i < 16 && i < (count); i++)
typedef struct { float at[16]; } vf;
typedef struct { int32_t at[16]; } vi;
typedef struct { bool at[16]; } vm;
TAUT_INLINE vm vm_first(ptrdiff_t count) { vm r = {0}; EACH(count) r.at[i] = true; return r; }
TAUT_INLINE vi vi_lane_numbers(void) { vi r; EACH(16) r.at[i] = i; return r; }
TAUT_INLINE vf vf_swap(vf x, int distance) { vf r; EACH(16) r.at[i] = x.at[i ^ distance]; return r; }
#define TAUT_HAS_PICK 1
TAUT_INLINE vf vf_pick(vf x, vi lanes) { vf r; EACH(16) r.at[i] = x.at[lanes.at[i]]; return r; }
TAUT_INLINE float vf_first(vf x) { return x.at[0]; }
TAUT_INLINE vf vf_load_f16(const uint16_t *from) { vf r; EACH(16) r.at[i] = taut_from_f16(from[i]); return r; }
#undef TAUT_MOVES
#define TAUT_MOVES(Vector, Element, load, store) \\
    TAUT_INLINE Vector load(const Element *from, ptrdiff_t count) { \\
        Vector r = {0}; EACH(count) r.at[i] = from[i]; return r; } \\
    TAUT_INLINE void store(Element *to, Vector x, ptrdiff_t count) { EACH(count) to[i] = (Element)x.at[i]; }
"""


def write_header(folder):
    """Where `compiled.build` looks for it."""
    generic = (CSRC / "simd/generic.h").read_text()
    lines = [re.sub(r"\bv[fim](?=\b|_)", r"lane_\g<0>", generic).replace('"../', '"'), _VECTORS]
    lines += re.findall(r"^TAUT_MOVES\(v.*", generic, re.MULTILINE)
    signatures = dict.fromkeys(re.findall(r"^TAUT_INLINE (v[fim]) (\w+)\((.*?)\)", generic, re.MULTILINE))
    for result, name, parameters in signatures:
        if f" {name}(" not in _VECTORS:
            arguments = re.sub(r"\w+ (?=\w)", "", re.sub(r"v[fim] (\w+)", r"\1.at[i]", parameters))
            body = f"{result} r; EACH(16) r.at[i] = lane_{name}({arguments}); return r;"
            lines.append(f"TAUT_INLINE {result} {name}({parameters}) {{ {body} }}")
    (folder / "simd").mkdir()
    (folder / "simd/sixteen.h").write_text("\n".join(lines) + "\n")
