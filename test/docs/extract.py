"""extract.py OUTPUT PAGE...: one source file from the C++ of the pages, which then have to compile.

It holds their cpp blocks, in order. Those under the heading "In C++" are statements, and so is each piece of
code in the right column of a PyTorch table.
"""

import re
import sys
from pathlib import Path

# What the statements may refer to.
NAMES = """
    Tensor x, Tensor y, Tensor mask, Tensor index, Tensor weight, Tensor bias, DType dtype, Device device,
    RandomKey key, uint64_t seed, const TensorFunction& function, const std::filesystem::path& path,
    const models::ModelSource& source, const models::TransformerConfig& config, models::Transformer& model,
    optim::Optimizer& optimizer, const train::TrainerOptions& options, train::Reporter& reporter,
    const data::Tokenizer* tokenizer, const data::Loader& loader,
    const std::shared_ptr<data::SampleDataset>& dataset, const comm::ProcessGroup& world"""


def blocks(text: str) -> list[str]:
    return re.findall(r"^```cpp\n(.*?)^```", text, re.M | re.S)


text = "\n".join(Path(page).read_text() for page in sys.argv[2:])
statements = blocks("".join(re.findall(r"^## In C\+\+\n((?:(?!#+ ).*\n)+)", text, re.M)))
source = "".join(block for block in blocks(text) if block not in statements)
tables = "".join(re.findall(r"^\| PyTorch \|.*\n((?:\|.*\n)+)", text, re.M))
cells = re.findall(r"^\| .* \| (.*) \|$", tables, re.M)
statements += [code for cell in cells for code in re.findall("`(.*?)`", cell)]
lines = "".join(f"  {{ {code}; }}\n" for code in statements)
Path(sys.argv[1]).write_text(source + (f"\nvoid Statements({NAMES}) {{\n{lines}}}\n" if lines else ""))
