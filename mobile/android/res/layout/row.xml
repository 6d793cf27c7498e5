<?xml version="1.0" encoding="utf-8"?>
<FrameLayout xmlns:android="http://schemas.android.com/apk/res/android"
    android:layout_width="match_parent"
    android:layout_height="wrap_content">
  <LinearLayout
      android:id="@+id/card"
      android:layout_width="match_parent"
      android:layout_height="wrap_content"
      android:layout_marginHorizontal="16dp"
      android:gravity="center_vertical"
      android:minHeight="60dp"
      android:paddingHorizontal="16dp"
      android:screenReaderFocusable="true">
    <ImageView
        android:id="@+id/icon"
        android:layout_width="28dp"
        android:layout_height="28dp"
        android:layout_marginEnd="16dp"
        android:importantForAccessibility="no" />
    <LinearLayout
        android:id="@+id/words"
        android:layout_width="0dp"
        android:layout_height="wrap_content"
        android:layout_weight="1"
        android:orientation="vertical"
        android:paddingVertical="14dp">
      <TextView android:id="@+id/title" style="@style/Text" />
      <TextView android:id="@+id/detail" style="@style/Text.Quiet" android:layout_marginTop="2dp" />
    </LinearLayout>
    <Switch
        android:id="@+id/toggle"
        style="@style/Control"
        android:minHeight="48dp"
        android:switchMinWidth="52dp"
        android:thumb="@drawable/switch_thumb"
        android:track="@drawable/switch_track" />
    <CheckBox android:id="@+id/tick" style="@style/Control" android:clickable="false" android:focusable="false" />
    <RadioButton android:id="@+id/choice" style="@style/Control" android:clickable="false" android:focusable="false" />
    <ProgressBar android:id="@+id/busy" style="@style/Control" android:layout_width="28dp" android:layout_height="28dp" />
  </LinearLayout>
</FrameLayout>
