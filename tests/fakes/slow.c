/* A library that holds the loader's lock until the job reads a byte. */
#include <unistd.h>

__attribute__((constructor)) static void wait_for_byte(void)
{
    char byte;
    if (write(1, "0\n", 2) != 2 || read(0, &byte, 1) != 1)
        _exit(3);
}
