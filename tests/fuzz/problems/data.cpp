#include "tests/fuzz/problems/data.h"

#include <array>
#include <cmath>

#include "tests/fuzz/oracle/numbers.h"

namespace lanewise::fuzz {
namespace {

double special_float(Random& random, const Format& format) {
  const double least_normal = std::ldexp(format.least, format.digits - 1);
  const double size = random.one_of<double>({0, 0, format.least, least_normal - format.least, least_normal,
                                             0.5, 1, 0x1p31, format.greatest, INFINITY, NAN});
  return random.percent(50) ? size : -size;
}

/// `scale` is for tiny and huge values: 1 reaches the end of the type's range, and 0.5 its square root.
double draw_float(Random& random, Flavour flavour, const Format& format, double scale) {
  if (flavour == Flavour::whole) return random.between(-3, 3);
  if (random.percent(flavour == Flavour::extreme ? 60 : flavour == Flavour::spiked ? 3 : 0))
    return special_float(random, format);
  const double usual = std::ldexp(static_cast<double>(static_cast<int64_t>(random.bits())), -61);
  if (flavour == Flavour::tiny) return usual * std::pow(std::ldexp(format.least, format.digits - 2), scale);
  return flavour == Flavour::huge ? usual * std::pow(format.greatest / 4, scale) : usual;
}

int64_t draw_integer(Random& random, Flavour flavour, DType type) {
  if (type == bool_) return random.below(2);
  if (flavour == Flavour::whole || flavour == Flavour::tiny)
    return random.below(7) - (is_signed(type) ? 3 : 0);
  if (!random.percent(flavour == Flavour::inexact ? 0 : 50)) return wrapped(random.bits(), type);
  const uint64_t end = random.percent(50) ? 0 : uint64_t{1} << (8 * size_of(type) - 1);
  return wrapped(end + random.between(-2, 2), type);
}

}  // namespace

const char* name_of(Flavour flavour) {
  return std::array{"whole", "inexact", "spiked", "extreme", "tiny", "huge"}[static_cast<int>(flavour)];
}

Data draw_data(Random& random, Flavour flavour, DType type) {
  const double scale = random.one_of({1.0, 0.5, 0.0});
  return [=, seed = random.bits()](int64_t position) {
    Random own(seed + position);
    if (!is_float(type)) return ir::Scalar{.integer = draw_integer(own, flavour, type)};
    return ir::Scalar{.real = rounded(draw_float(own, flavour, format_of(type), scale), type)};
  };
}

Data draw_from(Random& random, std::vector<int> choices) {
  return [choices = std::move(choices), seed = random.bits()](int64_t position) {
    return ir::Scalar{.integer = Random(seed + position).one_of(choices)};
  };
}

}  // namespace lanewise::fuzz
