/* Launches one kernel through the C API, for benches/traces.py.
 *
 *     record_cost PLUGIN PROGRAM NAME SCALARS LAUNCHES [TRACE]
 *
 * The kernel takes scalars from a file, an output and an input. It prints nanoseconds per launch.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "maar.h"

enum { BUFFER_BYTES = 4096 };

static MaarError error;

static void check(MaarStatus status) {
    if (status == MAAR_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static size_t load(const char *path, uint8_t *bytes, size_t capacity) {
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        exit(1);
    }
    size_t count = fread(bytes, 1, capacity, file);
    fclose(file);
    return count;
}

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

int main(int argc, char **argv) {
    static uint8_t code[1 << 16], scalars[256], result[BUFFER_BYTES];
    if (argc < 6) return 2;
    size_t code_bytes = load(argv[2], code, sizeof code);
    uint32_t scalar_bytes = (uint32_t)load(argv[4], scalars, sizeof scalars);
    uint32_t launches = (uint32_t)atol(argv[5]);

    MaarDevice device;
    MaarProgram program;
    MaarBinding buffers[3] = {{0}};
    MaarDeviceDesc first = {.size = sizeof first};
    check(maar_open_device(argv[1], &first, &device, &error));
    MaarProgramDesc source = {sizeof source, code, code_bytes, MAAR_FORMAT_SPIRV};
    check(maar_create_program(device, &source, &program, &error));
    /* The last parameter takes a count that the kernel ignores, so that no two launches are equal. */
    MaarParameter parameters[] = {{MAAR_PARAMETER_BUFFER, 1, 0},
                                  {MAAR_PARAMETER_BUFFER, 2, 0},
                                  {MAAR_PARAMETER_SCALAR, 0, scalar_bytes + 4}};
    MaarKernelDesc entry = {sizeof entry, program, argv[3], parameters, 3};
    MaarLaunch launch = {.size = sizeof launch, .binding_count = 2, .scalars = scalars,
                         .scalar_bytes = scalar_bytes + 4, .grid = {1, 1, 1}};
    check(maar_create_kernel(device, &entry, &launch.kernel, &error));
    for (int i = 0; i < 2; i++) {
        check(maar_allocate(device, BUFFER_BYTES, MAAR_BUFFER_ZEROED, &buffers[i].buffer, &error));
    }
    buffers[2] = buffers[0];

    if (argc > 6) check(maar_start_recording(argv[6], &error));
    double start = now_ns();
    for (uint32_t i = 0; i < launches; i++) {
        launch.bindings = &buffers[i % 2];
        memcpy(scalars + scalar_bytes, &i, 4);
        check(maar_run(device, &launch, &error));
    }
    MaarRegion all = {.size = sizeof all, .row_bytes = BUFFER_BYTES};
    check(maar_read(device, buffers[0].buffer, result, &all, &error));
    if (argc > 6) check(maar_stop_recording(&error));
    printf("%.1f\n", (now_ns() - start) / launches);
    check(maar_close_device(device, &error));
    return 0;
}
