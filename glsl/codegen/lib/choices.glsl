// ANGLE makes a branch of any ?: with a computed side, and SwiftShader's compile time doubles with each branch in a
// loop: thirty take minutes. Arguments are computed first, so this is always a plain selection.
float either(bool test, float a, float b) { return test ? a : b; }
int either(bool test, int a, int b) { return test ? a : b; }
uint either(bool test, uint a, uint b) { return test ? a : b; }
