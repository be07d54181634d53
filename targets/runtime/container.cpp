#include "targets/runtime/container.h"

#include <fmt/format.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <bit>
#include <cstring>

#include "ir/support/error.h"
#include "ir/support/files.h"

namespace lanewise::runtime {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

struct Header {
  std::array<char, 8> magic = {'L', 'A', 'N', 'E', 'W', 'I', 'S', 'E'};
  uint64_t format = file_format;
  uint64_t body_bytes = 0;
  uint64_t checksum = 0;
};

constexpr uint64_t most_body_bytes = uint64_t{1} << 31;
constexpr size_t most_sections = 1024;

std::string read_body(const fs::path& path) {
  if (ir::is_special_file(path)) refuse_file(path, "it is not a regular file");
  const ir::File file(std::fopen(path.c_str(), "rbe"));
  if (!file || std::fseek(file.get(), 0, SEEK_END) != 0) refuse_file(path, ir::last_system_error());
  const auto size = static_cast<uint64_t>(std::ftell(file.get()));
  if (std::fseek(file.get(), 0, SEEK_SET) != 0) refuse_file(path, ir::last_system_error());

  Header header;
  const size_t got = std::fread(&header, 1, sizeof header, file.get());
  if (header.magic != Header{}.magic) refuse_file(path, "it is not a saved Lanewise kernel");
  if (got < sizeof header) refuse_file(path, fmt::format("it is truncated: it has only {} bytes", got));
  if (header.format > file_format) {
    refuse_file(path,
                fmt::format("it has format {}, from a newer Lanewise; this release reads up to format {}",
                            header.format, file_format));
  }
  const uint64_t present = size - sizeof header;
  if (header.body_bytes > present) {
    refuse_file(path,
                fmt::format("it is truncated: its body has {} of {} bytes", present, header.body_bytes));
  }
  if (header.format == 0 || header.body_bytes < present || present > most_body_bytes)
    refuse_file(path, "it is damaged: its header is wrong");

  std::string body(present, '\0');
  if (std::fread(body.data(), 1, present, file.get()) != present ||
      XXH3_64bits(body.data(), present) != header.checksum) {
    refuse_file(path, "it is damaged: its checksum does not match");
  }
  return body;
}

}  // namespace

void refuse_file(const fs::path& path, std::string_view problem) {
  throw Error(fmt::format("cannot load '{}': {}", path.string(), problem));
}

void write_sections(const fs::path& path, std::span<const std::string> sections, bool durable) {
  std::string body;
  for (const std::string& section : sections) {
    const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{section.size()});
    body.append(length.data(), length.size()).append(section);
  }
  const Header header{.body_bytes = body.size(), .checksum = XXH3_64bits(body.data(), body.size())};
  const auto start = std::bit_cast<std::array<char, sizeof header>>(header);
  if (const auto problem = ir::replace_file(path, {{start.data(), start.size()}, body}, durable))
    throw Error(fmt::format("cannot save '{}': {}", path.string(), *problem));
}

std::vector<std::string> read_sections(const fs::path& path) {
  const std::string body = read_body(path);
  std::vector<std::string> sections;
  for (std::string_view rest = body; !rest.empty();) {
    uint64_t length = 0;
    std::memcpy(&length, rest.data(), std::min(sizeof length, rest.size()));
    if (rest.size() < sizeof length || length > rest.size() - sizeof length ||
        sections.size() == most_sections) {
      refuse_file(path, "it is damaged: its sections do not fit");
    }
    sections.emplace_back(rest.substr(sizeof length, length));
    rest.remove_prefix(sizeof length + length);
  }
  return sections;
}

}  // namespace lanewise::runtime
