"""Times an exported bundle against onnxruntime-web's WebGL backend and TF.js: `python -m benchmarks.browser`."""
