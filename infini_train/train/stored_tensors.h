#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "infini_train/io/safetensors.h"
#include "infini_train/nn/module.h"

// How a checkpoint's tensors lie in safetensors files, both ways. One is either whole under its name, or in
// pieces such as "tokens.weight[0:64,0:768]", whose places are in their files' metadata.
namespace infini_train::train {

// What one rank writes of a state. Ranks that hold the same values each take some.
struct TensorFile {
  explicit TensorFile(const nn::PartDict& state);

  nn::StateDict tensors;
  io::Metadata places;
};

// The tensors of one of a manifest's lists of files.
class StoredTensors {
 public:
  StoredTensors(std::filesystem::path folder, const std::vector<std::string>& files);

  bool contains(const std::string& name) const { return tensors_.contains(name); }
  void IgnoreIf(const std::function<bool(const std::string& name)>& is_unwanted) {
    std::erase_if(tensors_, [&](const auto& tensor) { return is_unwanted(tensor.first); });
  }
  // Fails unless the names and the whole shapes agree.
  void CheckSameAs(const nn::PartDict& state) const;

  void Read(const std::string& name, const nn::Piece& to) const;
  void Read(const nn::PartDict& state) const;

 private:
  struct StoredPiece {
    std::shared_ptr<const io::SafetensorsFile> file;
    std::string key;
    nn::Box box;
  };
  struct Stored {
    Shape whole;
    std::vector<StoredPiece> pieces;
  };

  std::filesystem::path folder_;
  std::map<std::string, Stored> tensors_;
};

}  // namespace infini_train::train
