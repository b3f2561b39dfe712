/* app PLUGIN ROUNDS [pause]: writes and reads a buffer. With `pause`, it says when it has done so,
 * waits for the end of its input, and does so again. */
#include <maar.h>
#include <stdio.h>
#include <stdlib.h>

static MaarError error;

static void check(MaarStatus status) {
    if (status == MAAR_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static void work(MaarDevice device, MaarBuffer buffer, int rounds) {
    MaarRegion region = {.size = sizeof region, .row_bytes = sizeof(int)};
    for (int round = 0, result; round < rounds; round++) {
        check(maar_write(device, &round, buffer, &region, &error));
        check(maar_read(device, buffer, &result, &region, &error));
        if (result != round) exit(3);
    }
}

int main(int argc, char **argv) {
    MaarDevice device;
    MaarBuffer buffer;
    MaarDeviceDesc first = {.size = sizeof first};
    check(maar_open_device(argv[1], &first, &device, &error));
    check(maar_allocate(device, 2 << 20, 0, &buffer, &error));
    work(device, buffer, atoi(argv[2]));
    if (argc > 3) {
        puts("paused");
        fflush(stdout);
        while (getchar() != EOF) continue;
        work(device, buffer, atoi(argv[2]));
    }
    puts("done");
    return 0;
}
