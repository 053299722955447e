/* Notes in the file $SYNCED_SIZES how much of each file a sync has covered, so that a test can cut
 * off the rest, as a power cut would. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int descriptor) {
    struct stat before;
    if (fstat(descriptor, &before) != 0 || syscall(SYS_fdatasync, descriptor) != 0) {
        return -1;
    }
    int notes = open(getenv("SYNCED_SIZES"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    dprintf(notes, "%ju %jd\n", (uintmax_t)before.st_ino, (intmax_t)before.st_size);
    close(notes);
    return 0;
}
