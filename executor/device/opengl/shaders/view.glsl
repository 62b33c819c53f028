// How a rectangle of a texture corresponds to a [channels, height, width] tensor.
uniform ivec4 numbers[6];
#define CORNER numbers[0].xy  // the pixel that holds the first column of the first row
#define ROW_STEP numbers[0].z  // -1 where the view is flipped
#define SIZE numbers[1].xy
#define MEAN intBitsToFloat(numbers[2])
#define STD intBitsToFloat(numbers[3])
