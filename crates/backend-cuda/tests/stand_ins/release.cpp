// What differs between releases of cuBLAS, or with STAND_IN_LT all of cuBLASLt. STAND_IN_RELEASE is 120401 for 12.4.1.

#include <library_types.h>

#include <cstddef>

#ifndef STAND_IN_LT

extern "C" const int stand_in_release = STAND_IN_RELEASE;

#else

extern "C" size_t cublasLtGetVersion() { return STAND_IN_RELEASE; }

extern "C" int cublasLtGetProperty(libraryPropertyType property, int* value) {
    *value = STAND_IN_RELEASE / (property == MAJOR_VERSION ? 10000 : property == MINOR_VERSION ? 100 : 1) % 100;
    return 0;
}

#endif
