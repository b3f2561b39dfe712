/* Moves 1080p RGBA frames to a device and back, for benches/traces.py.
 *
 *     record_frames PLUGIN FRAMES [TRACE]
 *
 * It prints milliseconds per frame: CPU of this thread, CPU of all threads, and time.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "maar.h"

enum { FRAME_BYTES = 1920 * 1080 * 4, CLOCKS = 3 };

static MaarError error;

static void check(MaarStatus status) {
    if (status == MAAR_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static void add_times(double totals[CLOCKS], int sign) {
    const clockid_t clocks[] = {CLOCK_THREAD_CPUTIME_ID, CLOCK_PROCESS_CPUTIME_ID, CLOCK_MONOTONIC};
    for (int i = 0; i < CLOCKS; i++) {
        struct timespec time;
        clock_gettime(clocks[i], &time);
        totals[i] += sign * ((double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6);
    }
}

int main(int argc, char **argv) {
    static uint8_t frame[FRAME_BYTES], result[FRAME_BYTES];
    if (argc < 3) return 2;
    int frames = atoi(argv[2]);
    /* A gradient with noise, which compresses as badly as a photo. */
    for (int i = 0; i < FRAME_BYTES; i++) frame[i] = (uint8_t)(i / 64 + rand() % 8);

    MaarDevice device;
    MaarBuffer buffer;
    MaarDeviceDesc first = {.size = sizeof first};
    check(maar_open_device(argv[1], &first, &device, &error));
    check(maar_allocate(device, FRAME_BYTES + 4, MAAR_BUFFER_ZEROED, &buffer, &error));
    if (argc > 3) check(maar_start_recording(argv[3], &error));

    /* What comes back is shifted, so that a trace can't store it as a repeat. */
    MaarRegion up = {.size = sizeof up, .row_bytes = FRAME_BYTES}, down = up;
    down.source_offset = 4;
    double totals[CLOCKS] = {0};
    for (int number = -1; number < frames; number++) {
        for (int i = 0; i < FRAME_BYTES; i += 64) frame[i]++;
        if (number >= 0) add_times(totals, -1);
        check(maar_write(device, frame, buffer, &up, &error));
        check(maar_read(device, buffer, result, &down, &error));
        if (number >= 0) add_times(totals, 1);
    }
    if (argc > 3) check(maar_stop_recording(&error));
    for (int i = 0; i < CLOCKS; i++) printf("%.3f\n", totals[i] / frames);
    check(maar_close_device(device, &error));
    return 0;
}
