// The part of GLSL that the compute path uses, in Slang's terms.
typealias vec2 = float2;
typealias vec4 = float4;
typealias ivec2 = int2;
typealias ivec3 = int3;
typealias ivec4 = int4;
typealias uvec2 = uint2;
typealias uvec3 = uint3;
typealias uvec4 = uint4;
typealias bvec4 = bool4;

// Slang's rows are GLSL's columns, so indices and constructors agree. From one number, only a matrix of zeros does.
typealias mat4 = float4x4;
vec4 operator*(vec4 v, mat4 m) { return vec4(dot(v, m[0]), dot(v, m[1]), dot(v, m[2]), dot(v, m[3])); }

#define shared groupshared
#define barrier GroupMemoryBarrierWithGroupSync
#define roundEven round
#define floatBitsToInt asint
#define floatBitsToUint asuint
#define intBitsToFloat(bits) asfloat(int(bits))
#define uintBitsToFloat asfloat
#define mix(a, b, test) select(test, b, a)

uint packHalf2x16(vec2 pair) { __intrinsic_asm "pack2x16float($0)"; }
vec2 unpackHalf2x16(uint bits) { __intrinsic_asm "unpack2x16float($0)"; }

// A second use of a value, which does nothing.
void keep_named<T>(T value) { __intrinsic_asm "_ = $0"; }

static uint gl_LocalInvocationIndex;

// The number of the work group, and how many there are.
struct Grid {
    uvec3 group;
    uvec3 groups;
}
#define gl_WorkGroupID grid.group
#define gl_NumWorkGroups grid.groups
