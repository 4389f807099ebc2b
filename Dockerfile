# For JetPack 6.1 and 6.2, with ROS 2 Humble. It has never been built: see docs/jetson.md.
FROM nvcr.io/nvidia/l4t-jetpack:r36.4.0
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
ARG DEBIAN_FRONTEND=noninteractive
ARG ROS_APT_SOURCE=1.2.0
ENV LANG=C.UTF-8

ADD https://github.com/ros-infrastructure/ros-apt-source/releases/download/${ROS_APT_SOURCE}/ros2-apt-source_${ROS_APT_SOURCE}.jammy_all.deb /tmp/ros.deb
# Without cv_bridge: only rare encodings need it, and it brings a second OpenCV beside NVIDIA's.
RUN apt-get update && apt-get install -y /tmp/ros.deb && apt-get update \
    && apt-get install -y --no-install-recommends \
        build-essential python3-colcon-common-extensions python3-dev python3-pip \
        ros-humble-ros-base ros-humble-vision-msgs \
    && rm -rf /tmp/ros.deb /var/lib/apt/lists/*

WORKDIR /ws
COPY requirements src/odonet_ros/requirements
RUN python3 -m pip install --no-cache-dir --upgrade pip \
    && python3 -m pip install --no-cache-dir "numpy<2" "cuda-bindings==12.*" opencv-python-headless \
        -r src/odonet_ros/requirements/core.txt -r src/odonet_ros/requirements/mavlink.txt

COPY . src/odonet_ros
RUN . /opt/ros/humble/setup.bash && colcon build --merge-install && rm -rf build log

# Engines belong to one GPU, which a build cannot see, so they go in a volume, with the weights
# and the target id counter.
ENV ODONET_CACHE=/cache/odonet HF_HOME=/cache/huggingface
ENV PATH=/ws/install/lib/odonet_ros:$PATH
ENTRYPOINT ["/bin/bash", "-c", ". /ws/install/setup.bash && exec \"$@\"", "--"]
CMD ["odonet", "doctor"]
