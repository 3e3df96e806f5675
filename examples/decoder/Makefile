# pip install huggingface_hub safetensors 'tokenizers>=1' && make && python generate.py "The capital of France is"
WEIGHT_TYPE ?= int8

build/generate: generate.cc build/decoder.o
	$(CXX) $(CXXFLAGS) -O2 -Ibuild $^ -o $@

build/decoder.o: build/pieces
	tfcompile-py build/decoder --signature prompt --signature step --shape ids=tokens --bound tokens=64 --weight_type $(WEIGHT_TYPE) --out_dir build

build/pieces: export.py
	python $< $(MODEL)
