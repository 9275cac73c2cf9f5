"""Generates the package `rprofd.v1` from the schema as the wheel is built, so that the two never differ."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


class GenerateStubs(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.output = TemporaryDirectory()
        include = Path(self.root).parent
        schemas = sorted(str(path) for path in include.glob("rprofd/v1/*.proto"))
        outputs = [f"--{kind}_out={self.output.name}" for kind in ("python", "pyi", "grpc_python")]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", f"-I{include}", *outputs, *schemas], check=True)
        package = Path(self.output.name, "rprofd/v1")
        (package / "__init__.py").touch()
        build_data["force_include"][str(package)] = "rprofd/v1"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.output.cleanup()


class RequireRuntimes(MetadataHookInterface):
    """Generated code refuses to run on libraries that are older than its generator."""

    def update(self, metadata: dict[str, Any]) -> None:
        metadata["dependencies"] = [f"{name}>={version(name)}" for name in ("grpcio", "protobuf")]
