"""Small made-up copies of well-known data sets, read where they lie, by the manual's commands."""

import re
import shlex
from pathlib import Path

import pytest

from filmfed.errors import InputError
from filmfed.flags.inspect import COMMAND
from filmfed.imagesets import load_dataset
from filmfed.imagesets.compact import label_pairs
from tests.imagesets.samples import load, write_images

MANUAL = (Path(__file__).parents[3] / "docs" / "data.md").read_text("utf-8")
CHEXPERT = "Path,Sex,Age,Frontal/Lateral,No Finding,Cardiomegaly,Edema\n"
FEDSCALE = "client_id,sample_path,label_name,label_id\n"

# Each has its images, its other files, and the split, client and labels of each image that is used.
LAYOUTS = {
    "HAM10000": (
        "HAM10000_images_part_1/ISIC_1.jpg HAM10000_images_part_2/ISIC_2.jpg",
        {
            "HAM10000_metadata.csv": "lesion_id,image_id,dx,dx_type,age,sex\n"
            "HAM_1,ISIC_1,bkl,histo,80.0,male\nHAM_2,ISIC_2,nv,histo,,female\n",
            "hmnist_8_8_L.csv": "pixel0000,pixel0001,label\n172,182,2\n",
        },
        ["train HAM_1 bkl", "train HAM_2 nv"],
    ),
    "Fed-ISIC": (
        "ISIC_2019_Training_Input/ISIC_1.jpg ISIC_2019_Training_Input/ISIC_2_downsampled.jpg "
        "ISIC_2019_Training_Input/ISIC_3.jpg",
        {
            "train_test_split": "image,MEL,NV,target,center,fold,fold2\n"
            "ISIC_1,1.0,0.0,0,0,train,train_0\nISIC_2_downsampled,0.0,1.0,1,3,train,train_3\n"
            "ISIC_3,0.0,1.0,1,0,test,test_0\n"
        },
        ["train 0 0", "train 3 1", "test 0 1"],
    ),
    "CheXpert": (
        "train/patient1/study1/view1_frontal.jpg train/patient1/study2/view1_frontal.jpg "
        "train/patient2/study1/view1_frontal.jpg valid/patient3/study1/view1_frontal.jpg",
        {
            "train.csv": CHEXPERT
            + "CheXpert-v1.0/train/patient1/study1/view1_frontal.jpg,Male,68,Frontal,,1.0,1.0\n"
            "CheXpert-v1.0/train/patient1/study2/view1_frontal.jpg,Male,69,Frontal,,-1.0,1.0\n"
            "CheXpert-v1.0/train/patient2/study1/view1_frontal.jpg,Female,41,Frontal,1.0,0.0,\n",
            "valid.csv": CHEXPERT
            + "CheXpert-v1.0/valid/patient3/study1/view1_frontal.jpg,Male,73,Frontal,0.0,1.0,0.0\n",
        },
        [
            *("train patient1 Cardiomegaly|Edema", "train patient1 Edema", "train patient2 "),
            "validation patient3 Cardiomegaly",
        ],
    ),
    "NIH chest X-rays": (
        "images_001/images/1_0.png images_001/images/2_0.png images_002/images/3_0.png "
        "images_002/images/4_0.png",
        {
            "Data_Entry_2017.csv": "Image Index,Finding Labels,Follow-up #,Patient ID\n"
            "1_0.png,Mass|Nodule,0,1\n2_0.png,No Finding,0,2\n3_0.png,Mass,0,3\n"
            "4_0.png,Mass|Nodule,0,4\n",
            "BBox_List_2017.csv": "Image Index,Finding Label,x,y\n3_0.png,Mass,1,2\n",
            "train_val_list.txt": "1_0.png\n2_0.png\n4_0.png\n",
            "test_list.txt": "3_0.png\n",
        },
        ["train 1 Mass|Nodule", "train 2 No Finding", "train 4 Mass|Nodule", "test 3 Mass"],
    ),
    "CelebA": (
        " ".join(f"img_align_celeba/img_align_celeba/{number}.jpg" for number in range(1, 5)),
        {
            "list_attr_celeba.csv": "image_id,Bald,Smiling,Young\n"
            "1.jpg,-1,1,1\n2.jpg,1,-1,-1\n3.jpg,-1,-1,1\n4.jpg,1,1,-1\n",
            "list_bbox_celeba.csv": "image_id,x_1\n1.jpg,95\n2.jpg,72\n3.jpg,216\n4.jpg,62\n",
            "list_eval_partition.csv": "image_id,partition\n2.jpg,0\n1.jpg,0\n3.jpg,1\n4.jpg,2\n",
            "identity_CelebA.txt": "1.jpg 2880\n2.jpg 2937\n3.jpg 8692\n4.jpg 5805\n",
        },
        ["train 2880 Smiling|Young", "train 2937 ", "validation 8692 Young", "test 5805 Smiling"],
    ),
    "Waterbirds": (
        "001.Albatross/a.jpg 002.Wren/b.jpg 002.Wren/c.jpg 001.Albatross/d.jpg",
        {
            "metadata.csv": "img_id,img_filename,y,split,place,place_filename\n"
            "1,001.Albatross/a.jpg,1,0,1,/o/ocean/1.jpg\n2,002.Wren/b.jpg,0,0,0,/b/bamboo/2.jpg\n"
            "3,002.Wren/c.jpg,0,1,1,/l/lake/3.jpg\n4,001.Albatross/d.jpg,1,2,0,/f/forest/4.jpg\n"
        },
        ["train - 1", "train - 0", "validation - 0", "test - 1"],
    ),
    "Planet": (
        "train-jpg/train_0.jpg train-jpg/train_1.jpg train-tif-v2/train_0.tif test-jpg/test_0.jpg",
        {
            "train_v2.csv": "image_name,tags\ntrain_0,haze primary\ntrain_1,clear primary water\n",
            "sample_submission_v2.csv": "image_name,tags\ntest_0,primary clear\n",
        },
        ["train - haze|primary", "train - clear|primary|water"],
    ),
    "FedScale": (
        "train/a.jpg train/b.jpg test/a.jpg",
        {
            "client_data_mapping/train.csv": FEDSCALE + "0,a.jpg,cat,0\n1,b.jpg,dog,1\n",
            "client_data_mapping/test.csv": FEDSCALE + "2,a.jpg,dog,1\n",
        },
        ["train 0 cat", "train 1 dog", "test 2 dog"],
    ),
    "Roboflow": (
        "train/a.jpg train/b.jpg valid/c.jpg test/d.jpg",
        {
            "README.roboflow.txt": "Pets - v1\n",
            "train/_classes.csv": "filename, cat, dog\na.jpg, 1, 0\nb.jpg, 0, 1\n",
            "valid/_classes.csv": "filename, cat, dog\nc.jpg, 0, 1\n",
            "test/_classes.csv": "filename, cat, dog\nd.jpg, 1, 0\n",
        },
        ["train - cat", "train - dog", "validation - dog", "test - cat"],
    ),
    "Hugging Face's imagefolder": (
        "train/batch1/1.png train/batch2/2.png test/1.png",
        {
            "train/metadata.csv": "file_name,label\nbatch1/1.png,dog\nbatch2/2.png,cat\n",
            "test/metadata.jsonl": '{"file_name": "1.png", "label": "cat"}\n',
        },
        ["train - dog", "train - cat", "test - cat"],
    ),
}


def written(folder, images, files):
    write_images(folder, images.split())
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def rows_of(dataset):
    rows = []
    for name, split in dataset.splits.items():
        examples, classes = label_pairs(split.labels)
        for row in range(len(split)):
            labels = "|".join(dataset.class_names[index] for index in classes[examples == row])
            rows.append(f"{name} {'-' if split.clients is None else split.clients[row]} {labels}")
    return sorted(rows)


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_manuals_flags_give_the_right_users_labels_and_splits(name, tmp_path, monkeypatch):
    images, files, expected = LAYOUTS[name]
    written(tmp_path / "DATA", images, files)
    monkeypatch.chdir(tmp_path)
    flags = re.search(rf"^\| {name} \| `(.*?)`", MANUAL, re.M)[1]
    assert rows_of(load_dataset(COMMAND.parse(shlex.split(flags))[0])) == sorted(expected)


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("HAM10000", "--label_column"),
        ("CheXpert", "--label_columns"),
        ("NIH chest X-rays", "--data_path"),
        ("CelebA", "--split_names"),
        ("Waterbirds", "--split_names"),
        ("Planet", "--image_dir"),
    ],
)
def test_without_its_flags_a_set_is_refused_and_not_misread(name, flag, tmp_path):
    with pytest.raises(InputError, match=flag):
        load(written(tmp_path, *LAYOUTS[name][:2]))


def test_a_table_that_names_no_image_is_named_and_a_layout_sets_it_aside(tmp_path):
    files = {"metadata.csv": "patient,node,tumor\n4,1,0\n"}
    written(tmp_path, "patches/patient_4/a.png patches/patient_9/b.png", files)
    with pytest.raises(InputError, match=r"(?s)metadata\.csv has no header.*--layout=class/image"):
        load(tmp_path)
    assert load(tmp_path, layout="*/class/image").class_names == ("patient_4", "patient_9")


def test_a_table_without_splits_keeps_those_of_the_folders(tmp_path):
    files = {"labels.csv": "image_id,label\na,x\nb,y\nc,x\n"}
    dataset = load(written(tmp_path, "train/a.png train/b.png test/c.png", files))
    assert rows_of(dataset) == ["test - x", "train - x", "train - y"]


def test_a_competitions_test_table_is_left_out(tmp_path, notices):
    files = {"train.csv": "image_id,label\n1,x\n2,y\n", "test.csv": "image_id\n3\n"}
    assert load(written(tmp_path, "images/1.png images/2.png images/3.png", files)).test is None
    assert "test.csv, as no table of labels" in notices.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"test.csv": "path,label\na.png,x\n"}, r"repeats a\.png from .*train\.csv"),
        ({"train_old.csv": "path,label\na.png,y\nb.png,x\n"}, "several tables"),
        ({"folds.csv": "path,split\na.png,test\n"}, "several tables"),
        ({"more.csv": "path,label,age\na.png,y,3\nb.png,x,4\n"}, "differ in the column label"),
    ],
)
def test_tables_that_disagree_are_refused(tmp_path, files, message):
    files = {"train.csv": "path,label\na.png,x\nb.png,y\n", **files}
    with pytest.raises(InputError, match=message):
        load(written(tmp_path, "a.png b.png", files))
