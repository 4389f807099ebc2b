cmake_minimum_required(VERSION 3.16)
project(odonet_ros)

option(INSTALL_PYTHON "Install the Python code and the model; `make setup` links to them" ON)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/Box.msg
  msg/DriftWarning.msg
  msg/FollowerStatus.msg
  msg/MotionVector.msg
  msg/TrackedTarget.msg
  srv/SelectTarget.srv
  DEPENDENCIES builtin_interfaces geometry_msgs std_msgs
)

if(INSTALL_PYTHON)
  # The message generator has already made this package and its __init__.py, so
  # ament_python_install_package would clash with it.
  ament_get_python_install_dir(python_dir)
  install(DIRECTORY odonet_ros/ models msg DESTINATION ${python_dir}/${PROJECT_NAME}
    PATTERN __pycache__ EXCLUDE
    REGEX "odonet_ros/__init__\\.py$" EXCLUDE
  )
endif()
install(PROGRAMS
  scripts/console scripts/follower scripts/ground_station scripts/odonet scripts/recorder
  scripts/replay scripts/simulator scripts/tracker
  DESTINATION lib/${PROJECT_NAME}
)
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
