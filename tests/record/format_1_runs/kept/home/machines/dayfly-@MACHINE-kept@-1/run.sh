sh train.sh
