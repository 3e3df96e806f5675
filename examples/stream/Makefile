# make && build/filter < in.f32 > out.f32
build/filter: main.c build/effect.o
	$(CC) $(CFLAGS) -Ibuild $^ -lm -o $@

build/effect.o: effect.keras
	tfcompile-py $< --shape audio=1,32,1 --stream audio=1 --out_dir build

effect.keras: make_model.py
	python $<
