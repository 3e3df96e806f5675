# make && python -m http.server
build/scorer.js: ../model/scorer.config.pbtxt ../model/scorer.graph.pbtxt
	tfcompile-py --config $< --out_dir build --target_triple wasm32 --shared
