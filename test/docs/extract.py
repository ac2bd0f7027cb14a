"""extract.py OUTPUT PAGE...: one source file from the C++ of the pages, which then have to compile.

It holds their cpp blocks, in order, and each piece of code in the right column of a PyTorch table.
"""

import re
import sys
from pathlib import Path

# What the tables' code may refer to.
NAMES = """
    Tensor x, Tensor y, Tensor mask, Tensor index, Tensor weight, Tensor bias, DType dtype, Device device,
    RandomKey key, nn::Module& model, const TensorFunction& function, const std::filesystem::path& path,
    const std::shared_ptr<data::SampleDataset>& dataset, const comm::ProcessGroup& world"""

text = "\n".join(Path(page).read_text() for page in sys.argv[2:])
source = "".join(re.findall(r"^```cpp\n(.*?)^```", text, re.M | re.S))
tables = "".join(re.findall(r"^\| PyTorch \|.*\n((?:\|.*\n)+)", text, re.M))
cells = re.findall(r"^\| .* \| (.*) \|$", tables, re.M)
lines = "".join(f"  {{ {code}; }}\n" for cell in cells for code in re.findall("`(.*?)`", cell))
Path(sys.argv[1]).write_text(source + (f"\nvoid Tables({NAMES}) {{\n{lines}}}\n" if lines else ""))
