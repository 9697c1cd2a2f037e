#include "src/left.h"
#include "src/right.h"

// Passes only if each side has a working counter of its own.
int main() { return left_add(2) == 2 && right_add(3) == 3 && left_add(4) == 6 ? 0 : 1; }
