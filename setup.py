"""Installs the library, the command and the shipped models. ROS builds use CMakeLists.txt."""

from pathlib import Path

from setuptools import find_packages, setup


def read_requirements(name: str) -> list[str]:
    lines = Path("requirements", f"{name}.txt").read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


setup(
    packages=[*find_packages(include=["odonet_ros*"]), "odonet_ros.models", "odonet_ros.msg"],
    package_dir={"odonet_ros.models": "models", "odonet_ros.msg": "msg"},
    package_data={
        "odonet_ros.models": ["odonet-*/*", "unadapted/*", "graphs/*/*"],
        "odonet_ros.msg": ["*.msg"],
        "": ["*.css", "*.html", "*.js"],
    },
    include_package_data=False,
    install_requires=[
        *read_requirements("core"),
        *read_requirements("eval"),
        "opencv-contrib-python-headless>=4.5",
    ],
    extras_require={name: read_requirements(name) for name in ("cluster", "mavlink", "torch")},
)
