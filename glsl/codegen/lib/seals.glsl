// The same float, with its past hidden from the compiler: nobody sets these uniforms, so they are zero. `precise`
// would do, but WebGL2 lacks it. The bits are added, since two exclusive ors would cancel.
$uniform uint unset;
float sealed(float x) { return uintBitsToFloat(floatBitsToUint(x) + unset); }

// For the right side of - and /, which must not look equal to a sealed left side.
$uniform uint also_unset;
float sealed_apart(float x) { return uintBitsToFloat(floatBitsToUint(x) + also_unset); }
