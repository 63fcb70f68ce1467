"""The check that includes run one way, which .ci/lint applies to the checkout."""

import sys

from support import ROOT, run


def test_each_kind_of_fault_is_named(tmp_path):
    files = {
        "CMakeLists.txt": "set(folders base\n  data)\nlist(APPEND folders comm ops model)\n",
        "src/base/a.h": '#include <vector>\n#include "data/b.h"\n#include "../ops/d.h"\n',
        "src/data/deep/b.cpp": '#include "base/a.h"\n#  include <ATen/ops/mm.h>\n',
        "src/comm/c.cpp": '#include <c10/core/Event.h>\n#include "data/b.h"\n',
        "src/data/c.cpp": '#include "model/facts.h"\n',
        "src/model/facts.h": '#include "data/b.h"\n',
        "src/stray/e.cu": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert run(
        sys.executable, ROOT / ".ci/includes.py", tmp_path, expect=1
    ).stderr.splitlines() == [
        "src/base/a.h:2: base includes data, which comes after it",
        "src/base/a.h:3: name the header by its path from src/",
        "src/data/deep/b.cpp:2: data must build without LibTorch",
        "src/model/facts.h:1: base includes data, which comes after it",
        "src/stray/e.cu: stray is not among the folders in CMakeLists.txt",
    ]
