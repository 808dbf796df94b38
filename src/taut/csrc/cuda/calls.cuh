// SPDX-License-Identifier: 0BSD
// The host's part of a call: statuses, and getting tensors to and from the device.
#ifndef TAUT_CUDA_CALLS_CUH
#define TAUT_CUDA_CALLS_CUH

#include "control.cuh"

// Returns from a function that gives a taut_status, if a CUDA call or another such function fails.
#define TAUT_CHECK(call)                                   \
    do {                                                   \
        const taut_status failure = taut::status_of(call); \
        if (failure != TAUT_OK) return failure;            \
    } while (0)

namespace taut {

constexpr size_t WIDEST_LOAD = 16;

inline taut_status status_of(taut_status status) { return status; }

inline taut_status status_of(cudaError_t error) {
    switch (error) {
        case cudaSuccess: return TAUT_OK;
        case cudaErrorInsufficientDriver:
        case cudaErrorStubLibrary:
        case cudaErrorSystemDriverMismatch:
        case cudaErrorUnsupportedPtxVersion: return TAUT_ERROR_NO_DRIVER;
        case cudaErrorNoDevice:
        case cudaErrorDevicesUnavailable: return TAUT_ERROR_NO_DEVICE;
        case cudaErrorMemoryAllocation: return TAUT_ERROR_NO_MEMORY;
        case cudaErrorNoKernelImageForDevice:
        case cudaErrorInvalidDeviceFunction: return TAUT_ERROR_CAPABILITY;
        default: return TAUT_ERROR_CUDA;
    }
}

enum class Home {
    here,       // kernels on the current device can use it
    elsewhere,  // pinned, or on another device: a copy is queued like any other work
    pageable,
};

inline taut_status find_home(const void *pointer, size_t alignment, Home *home) {
    if (!pointer) return TAUT_ERROR_NULL;
    if (uintptr_t(pointer) % alignment) return TAUT_ERROR_ALIGNMENT;
    int device;
    cudaPointerAttributes found;
    TAUT_CHECK(cudaGetDevice(&device));
    TAUT_CHECK(cudaPointerGetAttributes(&found, pointer));
    const bool is_here =
        found.type == cudaMemoryTypeManaged || (found.type == cudaMemoryTypeDevice && found.device == device);
    *home = is_here ? Home::here : found.type == cudaMemoryTypeUnregistered ? Home::pageable : Home::elsewhere;
    return TAUT_OK;
}

inline taut_status require_on_device(const void *pointer, size_t alignment) {
    Home home;
    TAUT_CHECK(find_home(pointer, 1, &home));
    return home != Home::here               ? TAUT_ERROR_NOT_ON_DEVICE
           : uintptr_t(pointer) % alignment ? TAUT_ERROR_ALIGNMENT
                                            : TAUT_OK;
}

// A caller's tensor. Unless kernels can use it where it is, they use its place in the workspace.
struct Port {
    const void *given;
    size_t alignment;
    ptrdiff_t bytes;
    void *place;
    Home home = Home::here;

    taut_status locate() {
        TAUT_CHECK(find_home(given, alignment, &home));
        if (home == Home::here && uintptr_t(given) % WIDEST_LOAD == 0) place = const_cast<void *>(given);
        return TAUT_OK;
    }
    cudaError_t fetch(cudaStream_t stream) const { return copy(place, given, stream); }
    cudaError_t deliver(cudaStream_t stream) const { return copy(const_cast<void *>(given), place, stream); }

    cudaError_t copy(void *to, const void *from, cudaStream_t stream) const {
        return to == from || bytes <= 0 ? cudaSuccess : cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
    }
};

// Waits for the stream.
inline cudaError_t download(void *to, const void *from, size_t bytes, cudaStream_t stream) {
    if (bytes) TAUT_TRY(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    return cudaStreamSynchronize(stream);
}

}  // namespace taut

#endif
