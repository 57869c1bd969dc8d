/* The functions of the generated loops. They have no branches or calls, so the compiler vectorises them.
 * Each passes a NaN on. The coefficients are minimax fits, within 3e-8 before rounding.
 */
#define INLINE static inline __attribute__((always_inline))
#ifdef __FP_FAST_FMAF
#define multiply_add __builtin_fmaf
#else
INLINE float multiply_add(float a, float b, float c) { return a * b + c; }
#endif

INLINE float at_least(float x, float low) { return x < low ? low : x; }
INLINE float at_most(float x, float high) { return x > high ? high : x; }
INLINE float larger(float a, float b) { return b != b ? b : at_least(a, b); }
INLINE float smaller(float a, float b) { return b != b ? b : at_most(a, b); }
INLINE float truth(int condition) { return condition ? 1.f : 0.f; }

typedef union { float value; uint32_t bits; } Number;

/* exp(x) = 2^n · exp(r). Results under 2^-125 are 0, as the runtime's threads flush denormals anyway. */
INLINE float exponential(float x) {
  const float shift = 0x1.8p23f; /* a sum with it has the nearest whole number in its last bits */
  x = at_most(at_least(x, -87.4f), 89.f);
  Number shifted = {multiply_add(x, 1.44269504f, shift)};
  float n = shifted.value - shift;
  float r = multiply_add(n, 2.12194440e-4f, multiply_add(n, -0.693359375f, x));
  float p = multiply_add(r, 0.00137513888f, 0.00836892705f);
  p = multiply_add(p, r, 0.0416695364f);
  p = multiply_add(p, r, 0.166665182f);
  p = multiply_add(p, r, 0.499999881f);
  p = multiply_add(p, r, 1.f);
  p = multiply_add(p, r, 1.f);
  Number half_of_power = {.bits = (shifted.bits + 126) << 23}; /* 2^128 itself is no float */
  return (p + p) * half_of_power.value;
}

INLINE float sigmoid(float x) { return 1.f / (1.f + exponential(-x)); }

INLINE float error_function(float x) {
  x = at_most(at_least(x, -4.f), 4.f);
  float s = x * x;
  float p = multiply_add(s, 2.0500911e-06f, 0.000284879468f);
  p = multiply_add(p, s, 0.00376551482f);
  p = multiply_add(p, s, 0.0527484007f);
  p = multiply_add(p, s, 0.190404221f);
  p = multiply_add(p, s, 1.12837911f);
  float q = multiply_add(s, 3.80915881e-05f, 0.00116250908f);
  q = multiply_add(q, s, 0.0149690108f);
  q = multiply_add(q, s, 0.11410816f);
  q = multiply_add(q, s, 0.502074122f);
  q = multiply_add(q, s, 1.f);
  return s > 15.36f ? __builtin_copysignf(1.f, x) : at_most(at_least(x * p / q, -1.f), 1.f);
}

INLINE float hyperbolic_tangent(float x) {
  x = at_most(at_least(x, -9.1f), 9.1f);
  float s = x * x;
  float p = multiply_add(s, 1.33186289e-08f, 2.05831548e-05f);
  p = multiply_add(p, s, 0.00349401473f);
  p = multiply_add(p, s, 0.13379702f);
  p = multiply_add(p, s, 1.f);
  float q = multiply_add(s, 7.76183526e-07f, 0.000328306021f);
  q = multiply_add(q, s, 0.0258709975f);
  q = multiply_add(q, s, 0.467130154f);
  q = multiply_add(q, s, 1.f);
  return s > 81.3f ? __builtin_copysignf(1.f, x) : at_most(at_least(x * p / q, -1.f), 1.f);
}
