#include "tools/engine/layers/fourier.h"

#include <cmath>

#include "tools/engine/layers/numbers.h"
#include "tools/engine/layers/operands.h"

namespace graphpress {
namespace {

struct Complex {
  Complex operator+(Complex other) const {
    return {real + other.real, imaginary + other.imaginary};
  }
  Complex operator-(Complex other) const {
    return {real - other.real, imaginary - other.imaginary};
  }
  Complex operator*(Complex other) const {
    return {real * other.real - imaginary * other.imaginary,
            real * other.imaginary + imaginary * other.real};
  }

  double real, imaginary;
};

// Stockham's algorithm: each pass takes out one prime factor of the length, and needs no
// reordering. Returns which of the two arrays has the result.
Complex* Transform(const Table<Complex>& roots, Complex* from, Complex* to) {
  const int64_t length = roots.size();
  for (int64_t done = 1, factor = 2; done < length; done *= factor, std::swap(from, to)) {
    while (length / done % factor) ++factor;
    const int64_t run = length / done / factor;
    for (int64_t k = 0; k < done; ++k) {
      const Complex* in = from + k * factor * run;
      Complex* out = to + k * run;
      if (factor == 2) {
        for (int64_t i = 0; i < run; ++i) {
          const Complex odd = in[run + i] * roots[k * run];
          out[i] = in[i] + odd, out[done * run + i] = in[i] - odd;
        }
        continue;
      }
      for (int64_t part = 0; part < factor; ++part, out += done * run) {
        std::copy_n(in, run, out);
        for (int64_t term = 1, turn = 0; term < factor; ++term) {
          turn += (k + part * done) * run;
          if (turn >= length) turn -= length;
          for (int64_t i = 0; i < run; ++i) out[i] = out[i] + in[term * run + i] * roots[turn];
        }
      }
    }
  }
  return from;
}

class Fourier : public Layer {
 public:
  explicit Fourier(bool is_inverse) : is_inverse_(is_inverse) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    const Tensor& input = *inputs[0];
    const int64_t length = input.shape[CheckAxis(-2, input.shape)];
    output = {input.type, input.shape};
    if (output.Size() == 0) return {};
    Table<Complex> roots(length);
    for (int64_t i = 0; i < length; ++i) {
      const double angle = (is_inverse_ ? 2 : -2) * M_PI * i / length;
      roots[i] = {std::cos(angle), std::sin(angle)};
    }
    const double scale = 1.0 / length;
    const auto run = [=, &input, &output](const Workers& workers) {
      ForEachRange(workers, output.Size() / (2 * length), 16 * length,
                   [&](int64_t row, int64_t end, uint8_t* scratch) {
                     for (Complex* values = reinterpret_cast<Complex*>(scratch); row < end; ++row) {
                       LoadAs(input, 2 * row * length, 2 * length, &values->real);
                       Complex* results = Transform(roots, values, values + length);
                       for (int64_t i = 0; is_inverse_ && i < length; ++i)
                         results[i].real *= scale, results[i].imaginary *= scale;
                       StoreFrom(&results->real, 2 * length, output, 2 * row * length);
                     }
                   });
    };
    return {run, uint64_t(length) * 2 * sizeof(Complex), 0, true};
  }

 private:
  bool is_inverse_;
};

}  // namespace

std::unique_ptr<Layer> MakeFourier(bool is_inverse) {
  return std::make_unique<Fourier>(is_inverse);
}

}  // namespace graphpress
