#include "infini_train/models/output_files.h"

#include <algorithm>
#include <set>

#include "infini_train/core/error.h"
#include "infini_train/data/checksum.h"
#include "infini_train/io/file.h"

namespace infini_train::models {
namespace {

namespace fs = std::filesystem;

// A line of the record. Hashing only the start keeps it cheap, and still covers whole text files.
std::string Fingerprint(const fs::path& path) {
  constexpr size_t kHashedBytes = 32 << 20;
  const io::MappedFile file(path);
  return fmt::format("{:08x} {:16} {}\n", data::Checksum(file.bytes().substr(0, kHashedBytes)),
                     file.bytes().size(), path.filename().string());
}

std::string ReadRecord(const OutputFiles& files) {
  return exists(files.folder / files.record) ? io::ReadFile(files.folder / files.record) : "";
}

// The files in the folder that are just as an earlier set left them.
std::set<std::string> EarlierFiles(const OutputFiles& files) {
  std::set<std::string> names;
  const std::string record = ReadRecord(files);
  if (record.empty()) return names;
  for (const fs::directory_entry& entry : fs::directory_iterator(files.folder)) {
    const std::string name = entry.path().filename();
    if (is_regular_file(entry.symlink_status()) && record.find(" " + name + "\n") != record.npos &&
        record.find(Fingerprint(entry)) != record.npos) {
      names.insert(name);
    }
  }
  return names;
}

// The first part of the path that is yet to be made, or else the whole path.
fs::path FirstMissing(const fs::path& path) {
  return exists(path.parent_path()) ? path : FirstMissing(path.parent_path());
}

void ReplaceEarlierFiles(const OutputFiles& files, const fs::path& staging) {
  const std::set<std::string> earlier = EarlierFiles(files);
  std::string record;
  for (const std::string& name : files.names) record += Fingerprint(staging / name);

  // Until the end, the record owns both sets, so that the next attempt can clear up after a crash.
  io::WriteFile(files.folder / files.record, ReadRecord(files) + record);
  if (files.names.size() > 1) fs::remove(files.folder / files.names.back());
  for (const std::string& name : earlier) {
    if (std::ranges::count(files.names, name) == 0) fs::remove(files.folder / name);
  }
  for (const std::string& name : files.names) {
    io::SyncFolder(files.folder);
    fs::rename(staging / name, files.folder / name);
  }
  io::WriteFile(files.folder / files.record, record);
}

}  // namespace

void OutputFiles::Check() const try {
  const fs::path probe = FirstMissing(absolute(folder) / record);
  INFINI_CHECK(is_directory(probe.parent_path()), "cannot write into {}: {} is not a folder", folder.string(),
               probe.parent_path().string());
  const io::AtomicFile never_committed(probe);
  const uintmax_t available = space(probe.parent_path()).available;
  INFINI_CHECK(static_cast<uintmax_t>(bytes) <= available,
               "cannot write {} MiB into {}: only {} MiB are free", bytes >> 20, folder.string(),
               available >> 20);

  const std::set<std::string> earlier = EarlierFiles(*this);
  const auto is_foreign = [&](const std::string& name) {
    const fs::file_status status = symlink_status(folder / name);
    return exists(status) && !earlier.contains(name) &&
           !(is_regular_file(status) && fs::is_empty(folder / name));
  };
  for (const std::string& name : names) {
    INFINI_CHECK(
        !is_foreign(name),
        "will not overwrite {}, which something else wrote or changed; remove it or choose another place",
        (folder / name).string());
  }
  for (const std::string& name : rivals) {
    INFINI_CHECK(!is_foreign(name),
                 "will not write beside {}, which would change what the folder loads as; remove it or choose "
                 "another place",
                 (folder / name).string());
  }
} catch (const fs::filesystem_error& error) {
  Fail("cannot write into {}: {}", folder.string(), error.code().message());
}

void OutputFiles::Write(const std::function<void(const fs::path&)>& write) const {
  const fs::path staging = folder / (record + ".partial");
  std::error_code ignored;
  remove_all(staging, ignored);  // What a killed run left.
  Check();
  try {
    create_directories(staging);
    write(staging);
    ReplaceEarlierFiles(*this, staging);
    fs::remove(staging);
  } catch (const std::exception& error) {
    remove_all(staging, ignored);
    Fail("cannot write into {}: {}", folder.string(), error.what());
  }
}

}  // namespace infini_train::models
