apiVersion: v2
name: rowcall
description: Proves that copies of a database hold the same rows
version: 0.2.0
# A Job's podFailurePolicy is on by default from 1.26.
kubeVersion: ">=1.26.0-0"
