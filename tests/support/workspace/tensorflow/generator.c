/* Runs during the build, so it must not get the target's flags. */
#include <stdio.h>
#ifdef __AVX2__
#error the flags for the target reached a tool
#endif
int main(void) { return puts("generated") < 0; }
