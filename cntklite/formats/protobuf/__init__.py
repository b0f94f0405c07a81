"""The protobuf model format, which CNTK's Python, C# and C++ APIs write."""
