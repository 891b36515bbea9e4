#include <array>
#include <bit>

#include <fmt/core.h>
#include <isa-l/crc.h>
#include <protozero/pbf_writer.hpp>

#include <shale/io/event_file.h>

namespace shale {
namespace {

// Field numbers of TensorFlow's Event, Summary and Summary.Value messages.
enum EventField : uint8_t { wall_time = 1, step_number = 2, file_version = 3, summary = 5 };
enum SummaryField : uint8_t { summary_value = 1 };
enum ValueField : uint8_t { tag = 1, simple_value = 2 };

template <class T>
std::string bytes_of(T value) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(value);
  return {bytes.begin(), bytes.end()};
}

std::string with_masked_crc(std::string bytes) {
  const uint32_t crc =
      ~crc32_iscsi(reinterpret_cast<unsigned char*>(bytes.data()), static_cast<int>(bytes.size()), ~0U);
  return bytes + bytes_of(std::rotr(crc, 15) + 0xa282ead8U);
}

}  // namespace

EventFile::EventFile(const std::filesystem::path& folder, double time)
    : file_(folder / fmt::format("{}{:.3f}.shale", name_prefix, time), File::Mode::create) {
  std::string event;
  protozero::pbf_writer writer(event);
  writer.add_double(wall_time, time);
  writer.add_string(file_version, "brain.Event:2");
  append_record(event);
}

void EventFile::append(int64_t step, double time, const Scalars& scalars) {
  std::string event;
  protozero::pbf_writer writer(event);
  writer.add_double(wall_time, time);
  writer.add_int64(step_number, step);
  {
    protozero::pbf_writer values(writer, summary);
    for (const auto& [name, number] : scalars) {
      protozero::pbf_writer value(values, summary_value);
      value.add_string(tag, name);
      value.add_float(simple_value, static_cast<float>(number));
    }
  }
  append_record(event);
}

void EventFile::append_record(const std::string& event) {
  const std::string record = with_masked_crc(bytes_of(uint64_t{event.size()})) + with_masked_crc(event);
  file_.write(size_, record);
  size_ += std::ssize(record);
}

}  // namespace shale
