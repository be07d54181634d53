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

/// `start` is the beginning of something that has `size` bytes in all.
Header checked_header(std::string_view start, uint64_t size, std::string_view source) {
  Header header;
  start.copy(reinterpret_cast<char*>(&header), sizeof header);
  if (header.magic != Header{}.magic) refuse_loading(source, "it is not a saved Lanewise kernel");
  if (start.size() < sizeof header)
    refuse_loading(source, fmt::format("it is truncated: it has only {} bytes", start.size()));
  if (header.format > file_format) {
    refuse_loading(source,
                   fmt::format("it has format {}, from a newer Lanewise; this release reads up to format {}",
                               header.format, file_format));
  }
  const uint64_t present = size - sizeof header;
  if (header.body_bytes > present) {
    refuse_loading(source,
                   fmt::format("it is truncated: its body has {} of {} bytes", present, header.body_bytes));
  }
  if (header.format == 0 || present > most_body_bytes)
    refuse_loading(source, "it is damaged: its header is wrong");
  if (header.body_bytes < present) {
    refuse_loading(source, fmt::format("it is damaged: it has {} bytes more than its header says, as after a "
                                       "copy that converted line endings",
                                       present - header.body_bytes));
  }
  return header;
}

}  // namespace

std::string source_name(const fs::path& path) { return fmt::format("'{}'", path.string()); }

void refuse_loading(std::string_view source, std::string_view problem) {
  throw Error(fmt::format("cannot load {}: {}", source, problem));
}

std::string join_sections(std::span<const std::string> sections) {
  std::string bytes(sizeof(Header), '\0');
  for (const std::string& section : sections) {
    const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{section.size()});
    bytes.append(length.data(), length.size()).append(section);
  }
  const std::string_view body = std::string_view(bytes).substr(sizeof(Header));
  const Header header{.body_bytes = body.size(), .checksum = XXH3_64bits(body.data(), body.size())};
  std::memcpy(bytes.data(), &header, sizeof header);
  return bytes;
}

std::vector<std::string> split_sections(std::string_view bytes, std::string_view source) {
  const Header header = checked_header(bytes, bytes.size(), source);
  std::string_view rest = bytes.substr(sizeof header);
  if (XXH3_64bits(rest.data(), rest.size()) != header.checksum)
    refuse_loading(source, "it is damaged: its checksum does not match");
  std::vector<std::string> sections;
  while (!rest.empty()) {
    uint64_t length = 0;
    std::memcpy(&length, rest.data(), std::min(sizeof length, rest.size()));
    if (rest.size() < sizeof length || length > rest.size() - sizeof length ||
        sections.size() == most_sections) {
      refuse_loading(source, "it is damaged: its sections do not fit");
    }
    sections.emplace_back(rest.substr(sizeof length, length));
    rest.remove_prefix(sizeof length + length);
  }
  return sections;
}

void write_container(const fs::path& path, std::string_view bytes, bool durable) {
  if (const auto problem = ir::replace_file(path, bytes, durable))
    throw Error(fmt::format("cannot save {}: {}", source_name(path), *problem));
}

std::string read_container(const fs::path& path) {
  const std::string source = source_name(path);
  if (ir::is_special_file(path)) refuse_loading(source, "it is not a regular file");
  const ir::File file(std::fopen(path.c_str(), "rbe"));
  if (!file || std::fseek(file.get(), 0, SEEK_END) != 0) refuse_loading(source, ir::last_system_error());
  const auto size = static_cast<uint64_t>(std::ftell(file.get()));
  const auto read_first = [&](uint64_t count) {
    if (std::fseek(file.get(), 0, SEEK_SET) != 0) refuse_loading(source, ir::last_system_error());
    std::string bytes(count, '\0');
    bytes.resize(std::fread(bytes.data(), 1, count, file.get()));
    return bytes;
  };
  checked_header(read_first(sizeof(Header)), size, source);
  return read_first(size);
}

}  // namespace lanewise::runtime
