#!/bin/sh
# Prints the extra that chooses ONNX Runtime for the CPU. On-device training has wheels only for x86-64.
if [ "$(uname -m)" = x86_64 ]; then echo ondevice; else echo cpu; fi
